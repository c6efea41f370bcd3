//! How kernels are compiled for a GPU, and the folder that keeps them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::PathBuf;
use std::{env, fs};

use demitasse_core::Result;

use super::library::long_error;
use super::nvrtc::Nvrtc;

/// Kernels take their argument as a `__grid_constant__`, which older GPUs lack.
const OLDEST_CAPABILITY: i32 = 70;

/// NVRTC, set up for one kind of GPU. It needs no driver.
pub struct Compiler {
    nvrtc: &'static Nvrtc,
    /// Whether NVRTC knows the GPU. If not it makes PTX for an older one, which the driver finishes.
    makes_cubin: bool,
    /// The options.
    pub options: Vec<String>,
    /// Where compiled kernels are kept.
    pub cache: Option<PathBuf>,
}

impl Compiler {
    /// For GPUs of a compute capability, as in `sm_90`, under a driver of that version of CUDA.
    pub fn new(capability: i32, driver_major: i32) -> Result<Self> {
        let loaded = Nvrtc::get(driver_major)?;
        let nvrtc = &loaded.functions;
        let [major, _] = nvrtc.version();
        let usable = (nvrtc.capabilities()?.into_iter())
            .filter(|it| (OLDEST_CAPABILITY..=capability).contains(it));
        let Some(target) = usable.max() else {
            return Err(long_error(format!(
                "a GPU of sm_{capability} is too old for NVRTC {major}, which is {}",
                loaded.file.display()
            )));
        };
        let makes_cubin = target == capability;
        let kind = if makes_cubin { "sm" } else { "compute" };
        Ok(Self {
            nvrtc,
            makes_cubin,
            options: vec![
                format!("--gpu-architecture={kind}_{target}"),
                "--std=c++17".into(),
                "--device-as-default-execution-space".into(),
                // Each operation rounds as it does in the portable kernels.
                "--fmad=false".into(),
            ],
            cache: cache_folder(),
        })
    }

    /// An image for `cuModuleLoadData`. A cache that is damaged or cannot be written only costs time.
    pub fn compile_or_recall(&self, source: &str) -> Result<Vec<u8>> {
        let Some(folder) = &self.cache else {
            return self.compile(source);
        };
        let key = hash((self.nvrtc.version(), &self.options, source));
        let path = folder.join(format!("{key:016x}"));
        // The driver trusts an image, so each file ends in a checksum.
        let checksum = |image: &[u8]| hash((key, image)).to_le_bytes();
        let kept = fs::read(&path).unwrap_or_default();
        if let Some((image, sum)) = kept.split_last_chunk()
            && *sum == checksum(image)
        {
            return Ok(image.to_vec());
        }
        let image = self.compile(source)?;
        let file = [&image[..], &checksum(&image)].concat();
        let _ = fs::create_dir_all(folder).and_then(|()| fs::write(path, file));
        Ok(image)
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.nvrtc.compile(source, &self.options, self.makes_cubin)
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn cache_folder() -> Option<PathBuf> {
    if let Some(folder) = env::var_os("DEMITASSE_CUDA_CACHE") {
        return (!folder.is_empty()).then(|| folder.into());
    }
    let caches = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    let caches = caches
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(caches.join("demitasse/cuda"))
}
