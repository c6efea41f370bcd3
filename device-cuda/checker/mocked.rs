//! Runs the code below the seam on `libraries.cpp` and the real NVRTC. Libraries load once, so each
//! session has a process of its own.

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use demitasse::compile::Program;
use demitasse::{ErrorKind, Rng, ToVec};
use demitasse_cuda::Cuda;

use crate::behaviour::refused;
use crate::{Result, ensure, within};

const DRIVER: &[&str] = &["libcuda.so.1", "libcublas.so.13", "libcublas.so.12"];
/// Under every name that could serve, so that an NVRTC of the system's stays hidden.
const ONLY_NVRTC: &[&str] = &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"];

/// Each folder of mocks, the macros that they are built with, and their files.
const FOLDERS: &[(&str, &[&str], &[&str])] = &[
    ("driver", &["CUDA=13"], DRIVER),
    ("driver12", &["CUDA=12"], DRIVER),
    ("outdated", &["CUDA=13", "OUTDATED"], DRIVER),
    ("no-pools", &["CUDA=13", "NO_POOLS"], DRIVER),
    ("nvrtc11", &["CUDA=11"], &["libnvrtc.so.11.2"]),
    ("nvrtc12", &["CUDA=12"], &["libnvrtc.so.12"]),
    ("only11", &["CUDA=11"], ONLY_NVRTC),
    ("only13", &["CUDA=13"], ONLY_NVRTC),
    ("cublas14", &["CUDA=14"], &["libcublas.so"]),
];

/// The search path, where `real` is NVRTC 13; the function that fails, with its status; and what the
/// user is told.
#[rustfmt::skip]
const SESSIONS: &[[&str; 3]] = &[
    ["driver real", "", "pass"],
    ["no-pools real", "", "pass"],
    ["nvrtc11 cublas14 driver real", "", "pass"],
    ["driver real nvrtc12", "", "pass"],
    ["driver nvrtc12 real", "", "too old for NVRTC 12"],
    ["driver nvrtc12 real", "", "/nvrtc12/libnvrtc.so.12"],
    ["driver12 real nvrtc12", "", "too old for NVRTC 12"],
    ["driver nvrtc11 only11", "", "/nvrtc11/libnvrtc.so.11.2 is NVRTC 11: install 12 or 13"],
    ["driver12 only13", "", "/only13/libnvrtc.so.13 is of CUDA 13 and the driver of CUDA 12"],
    ["outdated real", "", "Cuda::new: libcuda.so.1 lacks cuLaunchKernel: update it"],
    ["driver real", "cuInit 100", "there is no GPU 0: the driver sees 0"],
    ["driver real", "cuInit 803", "CUDA failed to start: error 803"],
    ["driver real", "cuStreamCreate 2", "the GPU has no memory left to open the GPU"],
    ["driver real", "cuMemPoolCreate 2", "the GPU has no memory left to open the GPU"],
    ["driver real", "cuEventCreate 1", "CUDA failed to open the GPU: error 1"],
    ["driver real", "cublasCreate_v2 3", "the GPU has no memory left for cuBLAS"],
    ["driver real", "cuMemcpyHtoDAsync_v2 1", "CUDA failed to upload"],
    ["driver real", "cuModuleGetFunction 500", "exp: CUDA failed to load a kernel: error 500"],
    ["driver real", "cuLaunchKernel 719", "exp: CUDA failed to launch a kernel: error 719, LAUNCH_FAILED"],
    ["driver real", "cuStreamSynchronize 719", "CUDA failed to finish its work: error 719"],
    ["driver real", "cuStreamGetCaptureInfo_v2 1", "CUDA failed to build a graph: error 1"],
    ["driver real", "cuGraphInstantiateWithFlags 2", "the GPU has no memory left to build a graph"],
    ["driver real", "cuGraphExecKernelNodeSetParams 1", "pass"],
    ["driver real", "cuGraphLaunch 719", "CUDA failed to launch a graph: error 719"],
    ["driver real", "cublasGemmEx 13", "matmul: cuBLAS failed: CUBLAS_STATUS_EXECUTION_FAILED"],
];

/// The files are links, so that all their names load the one library.
fn build_mock(folder: &Path, macros: &[&str], files: &[&str]) -> Result {
    fs::create_dir_all(folder)?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/checker/libraries.cpp");
    let mut compiler = Command::new("g++");
    compiler.args(macros.iter().map(|name| format!("-D{name}")));
    compiler.args(["-shared", "-fPIC", source, "-o"]);
    let status = compiler.arg(folder.join("mock")).status()?;
    ensure!(status.success(), "g++ failed");
    for file in files.iter().map(|name| folder.join(name)) {
        if !file.exists() {
            std::os::unix::fs::symlink("mock", file)?;
        }
    }
    Ok(())
}

pub fn all() -> Result<String> {
    let (checker, nvrtc) = (env::current_exe()?, env::var("LD_LIBRARY_PATH")?);
    let mocks = checker.with_file_name("mock-libraries");
    for (name, macros, files) in FOLDERS {
        build_mock(&mocks.join(name), macros, files)?;
    }
    let cache = mocks.join("cache");
    let try_out = |[path, fails, words]: [&str; 3]| -> Result {
        let folders = path.split(' ').map(|name| match name {
            "real" => nvrtc.clone().into(),
            _ => mocks.join(name),
        });
        let output = Command::new(&checker)
            .arg("mock-session")
            .env("LD_LIBRARY_PATH", env::join_paths(folders)?)
            .env("DEMITASSE_CUDA_CACHE", &cache)
            .env("MOCK_FAILS", fails)
            .output()?;
        let is_told = String::from_utf8_lossy(&output.stdout).contains(words);
        let is_clean = output.stderr.is_empty() && output.status.success() == (words == "pass");
        ensure!(is_told && is_clean, "with `{path}`, `{fails}`: {output:?}");
        Ok(())
    };
    SESSIONS.iter().copied().try_for_each(try_out)?;

    // The mock refuses an image that does not start as NVRTC's do.
    for file in fs::read_dir(&cache)? {
        let path = file?.path();
        fs::write(&path, &fs::read(&path)?[1..])?;
    }
    try_out(SESSIONS[0])?;
    Ok(format!("{} sessions, and a damaged cache", SESSIONS.len()))
}

/// Makes every call below the seam.
pub fn session() -> Result<String> {
    let gpu = Cuda::new(0)?;
    refused(Cuda::new(1), ErrorKind::Device, "there is no GPU 1")?;
    within(&gpu, &gpu, |ctx| {
        let x = ctx.from_slice(&[1.0f32; 4], [2, 2])?;
        x.exp()?;
        let large = ctx.from_slice(&[1.0f32; 128 * 128], [128, 128])?;
        large.matmul(&large)?;
        let rng = RefCell::new(Rng::new(0));
        let mut program = Program::capture(ctx, &rng, &mut (), &[&large], |_, x| {
            Ok([x[0].matmul(&x[0])?.dropout(0.5, &mut rng.borrow_mut())?])
        })?;
        for _ in 0..2 {
            program.replay(&rng, &mut (), &[&large])?;
        }
        ctx.synchronize()?;
        let full = ctx.zeros([1 << 30])?.exp();
        refused(
            full,
            ErrorKind::OutOfMemory,
            "asked for 4294967296 bytes, 1073741824 free",
        )?;

        // Too large to be kept as a spare, so it is freed while its upload is still queued.
        ctx.from_slice(&vec![1u8; 17 << 20], [17 << 20])?;

        // Together these go round the staging buffers more than once.
        let parts = [(3, 1_500_000), (5, 700_000), (7, 5_000_000), (9, 11)];
        let parts = parts.map(|(value, len)| vec![value as i64; len]);
        let sent = parts
            .each_ref()
            .map(|part| ctx.from_slice(part, [part.len()]));
        for (sent, part) in sent.into_iter().zip(&parts) {
            ensure!(sent?.to_vec::<i64>()? == *part, "an upload changed");
        }
        Ok(gpu.name().into())
    })
}
