//! Options, refusals, and what a caller sees.

use std::fs;
use std::path::Path;

use demitasse::Operation;
use demitasse::compile::Program;
use demitasse::compile::emit::{Error, Label, Options};
use demitasse::nn::{Name, Visitor, VisitorMut};
use demitasse::prelude::*;

use crate::trial::{Outcome, T, Trial, folder};

fn program(inputs: &[&T], step: impl Fn(&[T]) -> Result<T>) -> Result<Program<'static>> {
    Program::record(demitasse::context(), &(), &mut (), inputs, |_, it| {
        Ok([step(it)?])
    })
}

#[test]
fn inputs_can_be_borrowed_pieces_run_apart_and_a_self_test_can_fail() -> Outcome {
    let (ctx, mut trial) = (demitasse::context(), Trial::new("interface"));
    let (a, b) = (
        ctx.from_slice(&[1.0_f32, 2.0], [2])?,
        ctx.from_slice(&[3.0_f32, 5.0], [2])?,
    );
    let (program, wanted) = (
        program(&[&a, &b], |it| it[0].mul(&it[1])?.exp())?,
        a.mul(&b)?.exp()?,
    );
    for (name, answer, is_right) in [
        ("wrong", wanted.mul(1.01)?, false),
        ("infinite", wanted.mul(f32::INFINITY)?, false),
        ("right", wanted.clone(), true),
    ] {
        let mut options = Options::new(name);
        options.borrowed = vec![1];
        options.known_answer = Some([vec![a.clone(), b.clone()], vec![answer]]);
        let name_in_file = "*/ \n}\r compile_error!(\"@name@\"); \u{202e} \\";
        options.inputs = vec![Label::new(name_in_file, None)];
        trial.add(&program, &options)?;
        trial.statement(&format!("assert_eq!({name}::self_test(work), {is_right});"));
    }
    trial.set_inputs(&[a]);
    trial.statement("assert_eq!(right::PIECES, 3);");
    trial.statement(
        "let outcomes = [0, 1, 2, 3].map(|piece| right::run_piece(piece, work, &[3.0, 5.0]));",
    );
    trial.statement(
        "assert_eq!(outcomes, [Ok(()), Ok(()), Ok(()), Err(right::Failure::Argument)]);",
    );
    trial.expect("work.output_0()", &wanted);
    trial.finish()
}

#[test]
fn all_that_emitted_code_lacks_is_named() -> Outcome {
    let x = demitasse::context().ones([3])?;
    let program = program(&[&x], |it| it[0].cast(DType::F64)?.exp()?.cast(DType::F16))?;
    let error = program.emit(&Options::new("lacking")).unwrap_err();
    assert_eq!(
        error.to_string(),
        "emitted code has no cast on f16, no exp on f64"
    );
    Ok(())
}

#[test]
fn a_users_kernel_is_not_taken_for_its_namesake() -> Outcome {
    static ROUND: Operation = Operation::new("quantize", |inputs, output| {
        output.into_slice::<f32>()?[0] = inputs.get::<f32>(0)?.iter().sum::<f32>().round();
        Ok(())
    });
    let x = demitasse::context().ones([1])?;
    let program = program(&[&x], |it| ROUND.call(&[&it[0]]).output([1]))?;
    let error = program.emit(&Options::new("namesake")).unwrap_err();
    assert_eq!(error.to_string(), "emitted code has no quantize");
    Ok(())
}

#[test]
fn a_users_int8_kernel_is_not_taken_for_its_namesake() -> Outcome {
    static SUM: Operation = Operation::new("quantized_sum", |_, output| {
        output.into_slice::<i8>()?[0] = 7;
        Ok(())
    });
    let x = demitasse::context().from_slice(&[1i8], [1, 1, 1])?;
    let program = program(&[&x], |it| SUM.call(&[&it[0]]).output([1, 1]))?;
    let error = program.emit(&Options::new("namesake")).unwrap_err();
    assert_eq!(error.to_string(), "emitted code has no quantized_sum");
    Ok(())
}

#[test]
fn wrong_options_are_refused() -> Outcome {
    let x = demitasse::context().ones([100])?;
    let program = program(&[&x], |it| it[0].relu()?.neg())?;
    let emit = |change: fn(&mut Options<'_>)| {
        let mut options = Options::new("model");
        change(&mut options);
        program.emit(&options)
    };
    assert_eq!(emit(|it| it.ram = Some(400))?.work_bytes(), 400);
    assert!(matches!(
        emit(|it| it.ram = Some(399)),
        Err(Error::TooLarge {
            needed: 400,
            available: 399,
            ..
        })
    ));
    assert!(matches!(
        emit(|it| it.name = "math".into()),
        Err(Error::Argument(_))
    ));
    assert!(matches!(
        emit(|it| it.name = "../up".into()),
        Err(Error::Argument(_))
    ));
    assert!(matches!(
        emit(|it| it.section = Some("\")]".into())),
        Err(Error::Argument(_))
    ));
    assert!(matches!(
        emit(|it| it.borrowed = vec![1]),
        Err(Error::Argument(_))
    ));
    assert!(matches!(
        emit(|it| it.inputs = vec![Label::new("x", Some((f32::NAN, 0)))]),
        Err(Error::Argument(_))
    ));
    assert!(matches!(
        emit(|it| it.outputs = vec![Label::new("y", Some((f32::INFINITY, 0)))]),
        Err(Error::Argument(_))
    ));
    assert_eq!(
        ["KWS-2.v1", "3d", "type", "semihosting"].map(Options::name_like),
        ["kws_2_v1", "model_3d", "model_type", "model_semihosting"]
    );
    Ok(())
}

#[test]
fn a_crate_is_always_the_same_and_replaces_no_other_project() -> Outcome {
    let (x, folder) = (demitasse::context().ones([4, 4])?, folder("crate"));
    let write = || -> Outcome<_> {
        let program = program(&[&x], |it| it[0].matmul(&x)?.softmax(1))?;
        program.emit(&Options::new("model"))?.write_crate(&folder)?;
        Ok(["src/lib.rs", "src/steps.rs", "src/weights.bin"]
            .map(|it| fs::read(folder.join(it)).unwrap()))
    };
    assert_eq!(write()?, write()?);
    fs::write(folder.join("Cargo.toml"), "mine")?;
    assert!(write().unwrap_err().to_string().contains("another project"));
    assert_eq!(fs::read_to_string(folder.join("Cargo.toml"))?, "mine");
    Ok(())
}

#[test]
fn a_crate_stands_alone_and_says_what_each_step_does() -> Outcome {
    let (x, folder) = (demitasse::context().ones([3, 4])?, folder("alone"));
    let program = program(&[&x], |it| it[0].matmul(&x.t()?))?;
    program.emit(&Options::new("model"))?.write_crate(&folder)?;
    let text = |path| fs::read_to_string(folder.join(path)).unwrap();
    assert!(text("src/lib.rs").contains("\n#![no_std]\n"));
    assert!(!text("Cargo.toml").contains("dependencies"));
    let step = "// (f32 [3, 4], f32 [4, 3]) to f32 [3, 3]\n#[inline(never)]\nunsafe fn matmul_0(";
    assert!(
        text("src/steps.rs").contains(step),
        "{}",
        text("src/steps.rs")
    );

    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut paths = vec![folder];
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|it| it.unwrap().path())),
            Err(_) => {
                let text = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
                assert!(!text.contains(checkout.to_str().unwrap()), "{path:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn tensors_of_any_names_get_accessors_of_their_own() -> Outcome {
    const NAMES: [&str; 5] = ["1", "f() {}", "a.b", "a_b", "bytes"];
    struct Named([T; 5]);

    impl Module<'static> for Named {
        fn walk(&self, root: &Name<'_>, visitor: &mut Visitor<'_, 'static>) -> Result {
            (NAMES.iter().zip(&self.0)).try_for_each(|(name, it)| visitor(&root.child(name), it))
        }

        fn walk_mut(&mut self, root: &Name<'_>, visitor: &mut VisitorMut<'_, 'static>) -> Result {
            (NAMES.iter().zip(&mut self.0))
                .try_for_each(|(name, it)| visitor(&root.child(name), it))
        }

        fn set_training(&self, _: bool) {}
    }

    let (ctx, mut trial) = (demitasse::context(), Trial::new("accessors"));
    let model = Named([0, 1, 2, 3, 4].map(|it| ctx.full([1], it).unwrap()));
    let x = [ctx.ones([1])?];
    let step = |x: &[T]| (model.0.iter().try_for_each(|it| it.add_assign(&x[0]))).map(|()| []);
    let program = Program::record(ctx, &model, &mut (), &[&x[0]], |_, x| step(x))?;
    trial.add(&program, &Options::new("named"))?;
    trial.run(&x, "", &step(&x)?);
    for (ending, tensor) in ["0", "1", "a_b", "3", "bytes"].iter().zip(&model.0) {
        trial.expect(&format!("state.tensor_{ending}()"), tensor);
    }
    trial.finish()
}

#[test]
fn no_file_of_the_users_is_replaced() -> Outcome {
    let (ctx, mine) = (
        demitasse::context(),
        "# It calls a model compiled by demitasse.",
    );
    let x = ctx.ones([2])?;
    let emitted = program(&[&x], |it| it[0].neg())?.emit(&Options::new("model"))?;
    for (writer, path) in [
        ("crate", "Cargo.toml"),
        ("crate", "include/model.h"),
        ("module", "model/mod.rs"),
        ("image", "src/main.rs"),
        ("image", "model/CMakeLists.txt"),
        ("image", "outputs"),
    ] {
        let folder = folder("mine");
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(&path, mine)?;
        let outcome = match writer {
            "crate" => emitted.write_crate(&folder),
            "module" => emitted.write_module(&folder),
            _ => emitted.emulate(ctx, &[&x], &folder).map(drop),
        };
        assert!(outcome.unwrap_err().to_string().contains("another project"));
        assert_eq!(fs::read_to_string(path)?, mine);
    }
    Ok(())
}

#[test]
fn a_save_is_tied_to_the_code_unless_the_model_has_an_identity() -> Outcome {
    let (ctx, folder) = (demitasse::context(), folder("identity"));
    let identity = |text: Option<&str>, frozen: f32, step: fn(&T) -> Result<T>| -> Outcome<_> {
        let (model, x) = ([ctx.zeros([2])?, ctx.full([2], frozen)?], ctx.ones([2])?);
        let program = Program::record(ctx, &model, &mut (), &[&x], |_, x| {
            model[0]
                .add_assign(step(&x[0].mul(&model[1])?)?)
                .map(|()| [])
        })?;
        let mut options = Options::new("model");
        options.identity = text.map(Into::into);
        program.emit(&options)?.write_module(&folder)?;
        let store = fs::read_to_string(folder.join("model/store.rs"))?;
        Ok(store
            .lines()
            .find(|it| it.starts_with("const IDENTITY"))
            .unwrap()
            .to_owned())
    };
    assert_ne!(identity(None, 2.0, T::exp)?, identity(None, 2.0, T::tanh)?);
    let first = identity(Some("first"), 2.0, T::exp)?;
    assert_eq!(first, identity(Some("first"), 2.0, T::tanh)?);
    assert_ne!(first, identity(Some("second"), 2.0, T::exp)?);
    assert_ne!(first, identity(Some("first"), 3.0, T::exp)?);
    Ok(())
}
