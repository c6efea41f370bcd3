//! What `compile` writes does not depend on the processor that it runs on.

use demitasse::compile::emit::Options;
use demitasse::compile::{Passes, Program};
use demitasse::formats::npy;
use demitasse::import::Model;
use demitasse::{Cpu, Hosted};

use crate::{Case, Scratch, demitasse, printed};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Files of the crate that the command writes, and the same from a capture on `cpu`.
fn files(name: &str, cpu: Cpu, names: &[&str]) -> Outcome<[Vec<Vec<u8>>; 2]> {
    let (case, scratch) = (Case::named(name), Scratch::new(&format!("same-{name}")));
    let folders = [scratch.out(), scratch.0.join("captured")];
    printed(demitasse(&[
        &"compile",
        &case.model(),
        &case.input(0),
        &"--self-test",
        &"--out",
        &folders[0],
    ]));

    Hosted::new().cpu(cpu).scope(|ctx| -> Outcome {
        let (model, x) = (
            Model::open(ctx, case.model())?,
            npy::load(case.input(0), ctx)?,
        );
        let mut program = Program::record(ctx, &model, &mut (), &[&x], |_, x| {
            model.run(&[&x[0]]).map_err(|it| it.into_core())
        })?;
        program.optimize(Passes::for_firmware())?;
        let outputs = program.replay(&model, &mut (), &[&x])?.to_vec();
        let mut options = Options::new("model");
        options.known_answer = Some([vec![x], outputs]);
        Ok(program.emit(&options)?.write_crate(&folders[1])?)
    })?;

    Ok(folders.map(|folder| {
        let read = |name| std::fs::read(folder.join("src").join(name)).unwrap();
        names.iter().map(read).collect()
    }))
}

#[test]
fn floats_are_those_of_the_portable_kernels() -> Outcome {
    let names = ["weights.bin", "known.bin"];
    let [written, captured] = files("residual_traced", Cpu::portable(), &names)?;
    assert!(written == captured);
    Ok(())
}

#[test]
fn integer_layers_are_fused_as_they_are_with_vectors() -> Outcome {
    let [written, captured] = files("residual_qdq", Cpu::new(), &["steps.rs", "weights.bin"])?;
    assert!(written == captured);
    Ok(())
}
