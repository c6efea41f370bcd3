//! Compiles the kernels with the real NVRTC, which needs no GPU.

use std::collections::HashSet;
use std::fs;

use demitasse::DType;
use demitasse_cuda::seam::{Compiler, Family, GPU_PRELUDE, Kernel, Program, SETTINGS};

use crate::{Result, ensure};

const FAMILIES: [Family; 4] = [Family::Map, Family::Rowwise, Family::Index, Family::Window];
const WIDE: [DType; 4] = [DType::F32, DType::F64, DType::I32, DType::I64];

fn programs() -> Vec<Program> {
    let all = FAMILIES.map(|family| WIDE.map(|wide| Program { family, wide }));
    all.as_flattened().to_vec()
}

/// Lists the kernels that are the first of their operation, or of their way of launching.
pub fn write_list(path: &str, kernels: &[Kernel]) -> Result {
    let (programs, mut ops, mut ways) = (programs(), HashSet::new(), HashSet::new());
    let mut list = Vec::new();
    for &Kernel { program, settings } in kernels {
        let [op, _, large, width, _] = settings;
        if ops.insert(op) | ways.insert((program, large, width)) {
            list.push((programs.iter().position(|&it| it == program), settings));
        }
    }
    Ok(fs::write(path, serde_json::to_string(&list)?)?)
}

pub fn all(capability: i32, list: &str) -> Result<String> {
    let mut compiler = Compiler::new(capability, 13)?;
    ensure!(
        compiler.options[0].ends_with(&format!("sm_{capability}")),
        "{:?}",
        compiler.options
    );
    compiler.cache = Some(std::env::current_exe()?.with_file_name("compiled-kernels"));
    let (programs, list) = (programs(), fs::read_to_string(list)?);
    let listed: Vec<(usize, [i32; 5])> = serde_json::from_str(&list)?;
    ensure!(!listed.is_empty(), "no kernels are listed");
    for &(place, settings) in &listed {
        let kernel = Kernel {
            program: programs[place],
            settings,
        };
        let image = compiler.compile_or_recall(&kernel.source());
        ensure!(
            image
                .as_ref()
                .is_ok_and(|image| image.starts_with(b"\x7fELF")),
            "{kernel:?}: {:?}",
            image.err()
        );
    }
    // With settings that are unknown until the launch, no case of any kernel is left out. Optimising
    // all of that at once would take minutes.
    compiler.options.push("--Ofast-compile=max".into());
    let settings = format!("__constant__ int {};\n", SETTINGS.join(", "));
    let prelude = GPU_PRELUDE.replace("__forceinline__", "inline");
    for program in &programs {
        let image = compiler.compile_or_recall(&[&*settings, &prelude, &program.source()].concat());
        image.map_err(|error| format!("{program:?}: {error}"))?;
    }
    Ok(format!(
        "{} whole programs, {} optimised kernels",
        programs.len(),
        listed.len()
    ))
}
