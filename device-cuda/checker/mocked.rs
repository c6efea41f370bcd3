//! Runs the code below the seam on `libraries.cpp` and the real NVRTC. Libraries load once, so each
//! mishap has a process of its own.

use std::process::Command;
use std::{env, fs};

use demitasse::{ErrorKind, ToVec};
use demitasse_cuda::Cuda;

use crate::behaviour::refused;
use crate::{Result, ensure, within};

/// The build of the mock, the function that fails with its status, and what the user is told.
#[rustfmt::skip]
const MISHAPS: &[[&str; 3]] = &[
    ["CURRENT", "", "pass"],
    ["OUTDATED", "", "Cuda::new: the driver lacks cuLaunchKernel: update it"],
    ["CURRENT", "cuInit 100", "there is no GPU 0: the driver sees 0"],
    ["CURRENT", "cuInit 803", "CUDA failed to start: error 803"],
    ["CURRENT", "cuMemPoolCreate 2", "the GPU has no memory left to open the GPU"],
    ["CURRENT", "cuEventCreate 1", "CUDA failed to open the GPU: error 1"],
    ["CURRENT", "cublasCreate_v2 3", "the GPU has no memory left for cuBLAS"],
    ["CURRENT", "cuMemcpyHtoDAsync_v2 1", "CUDA failed to upload"],
    ["CURRENT", "cuModuleGetFunction 500", "exp: CUDA failed to load a kernel: error 500"],
    ["CURRENT", "cuLaunchKernel 719", "exp: CUDA failed to launch a kernel: error 719, LAUNCH_FAILED"],
    ["CURRENT", "cuStreamSynchronize 719", "CUDA failed to finish its work: error 719"],
    ["CURRENT", "cublasGemmEx 13", "matmul: cuBLAS failed: CUBLAS_STATUS_EXECUTION_FAILED"],
];

pub fn all() -> Result<String> {
    let (checker, nvrtc) = (env::current_exe()?, env::var("LD_LIBRARY_PATH")?);
    let folder = checker.with_file_name("mock-libraries");
    for build in ["CURRENT", "OUTDATED"] {
        let folder = folder.join(build);
        fs::create_dir_all(&folder)?;
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/checker/libraries.cpp");
        let mut compiler = Command::new("g++");
        compiler.args(["-shared", "-fPIC", "-D", build, source, "-o"]);
        ensure!(
            compiler.arg(folder.join("libcuda.so")).status()?.success(),
            "g++ failed"
        );
        // A link, so that both names load the one library.
        if !folder.join("libcublas.so").exists() {
            std::os::unix::fs::symlink("libcuda.so", folder.join("libcublas.so"))?;
        }
    }
    let cache = folder.join("cache");
    let try_out = |[build, fails, words]: [&str; 3]| -> Result {
        let output = Command::new(&checker)
            .arg("mock-session")
            .env(
                "LD_LIBRARY_PATH",
                format!("{}:{nvrtc}", folder.join(build).display()),
            )
            .env("DEMITASSE_CUDA_CACHE", &cache)
            .env("MOCK_FAILS", fails)
            .output()?;
        let is_told = String::from_utf8_lossy(&output.stdout).contains(words);
        let is_clean = output.stderr.is_empty() && output.status.code().is_some();
        ensure!(is_told && is_clean, "with `{fails}`: {output:?}");
        Ok(())
    };
    MISHAPS.iter().copied().try_for_each(try_out)?;

    // The mock refuses an image that does not start as NVRTC's do.
    for file in fs::read_dir(&cache)? {
        let path = file?.path();
        fs::write(&path, &fs::read(&path)?[1..])?;
    }
    try_out(MISHAPS[0])?;
    Ok(format!(
        "{} mishaps, and a damaged cache",
        MISHAPS.len() - 1
    ))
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
        ctx.synchronize()?;
        let full = ctx.zeros([1 << 30])?.exp();
        refused(
            full,
            ErrorKind::OutOfMemory,
            "asked for 4294967296 bytes, 1073741824 free",
        )?;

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
