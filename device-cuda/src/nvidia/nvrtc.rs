//! NVRTC, which compiles CUDA source when the program runs. It needs no driver.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use demitasse_core::{Result, error};

use super::driver::{Handle, SUCCESS, Status};
use super::library::{Loaded, Wanted, functions, suits_driver};

/// Version 11 is listed so that its users are told that it is too old, and not that it is missing.
const NVRTC: Wanted = Wanted {
    title: "NVRTC",
    linux: &[
        "libnvrtc.so.13",
        "libnvrtc.so.12",
        "libnvrtc.so.11.2",
        "libnvrtc.so",
    ],
    windows: &[
        "nvrtc64_130_0.dll",
        "nvrtc64_120_0.dll",
        "nvrtc64_112_0.dll",
    ],
};

functions! {
    /// From `nvrtc.h`.
    struct Nvrtc {
        fn nvrtcGetErrorString(Status) -> *const c_char;
        fn nvrtcVersion(*mut i32, *mut i32) -> Status;
        fn nvrtcGetNumSupportedArchs(*mut i32) -> Status;
        fn nvrtcGetSupportedArchs(*mut i32) -> Status;
        fn nvrtcCreateProgram(
            *mut Handle, *const c_char, *const c_char, i32, *const *const c_char, *const *const c_char,
        ) -> Status;
        fn nvrtcCompileProgram(Handle, i32, *const *const c_char) -> Status;
        fn nvrtcDestroyProgram(*mut Handle) -> Status;
        fn nvrtcGetProgramLogSize(Handle, *mut usize) -> Status;
        fn nvrtcGetProgramLog(Handle, *mut c_char) -> Status;
        fn nvrtcGetCUBINSize(Handle, *mut usize) -> Status;
        fn nvrtcGetCUBIN(Handle, *mut c_char) -> Status;
        fn nvrtcGetPTXSize(Handle, *mut usize) -> Status;
        fn nvrtcGetPTX(Handle, *mut c_char) -> Status;
    }
}

impl Nvrtc {
    pub fn get(driver_major: i32) -> Result<&'static Loaded<Self>> {
        static API: OnceLock<Result<Loaded<Nvrtc>>> = OnceLock::new();
        let accept = |nvrtc: &Self| match nvrtc.version() {
            [major @ ..12, _] => Err(format!("is NVRTC {major}: install 12 or 13")),
            [major, _] => suits_driver(major, driver_major),
        };
        let nvrtc = API.get_or_init(|| NVRTC.load(accept));
        nvrtc.as_ref().map_err(|&error| error)
    }

    pub fn version(&self) -> [i32; 2] {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: NVRTC writes two integers, and fails only if it is given null.
        unsafe { (self.nvrtcVersion)(&mut major, &mut minor) };
        [major, minor]
    }

    /// The compute capabilities that it compiles for, as in `sm_90`.
    pub fn capabilities(&self) -> Result<Vec<i32>> {
        let mut count = 0;
        // SAFETY: the list has the length that NVRTC asks for.
        unsafe {
            self.check((self.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut known = vec![0; count as usize];
            self.check((self.nvrtcGetSupportedArchs)(known.as_mut_ptr()))?;
            Ok(known)
        }
    }

    /// Machine code if `makes_cubin`, and otherwise PTX.
    pub fn compile(&self, source: &str, options: &[String], makes_cubin: bool) -> Result<Vec<u8>> {
        let terminated = |text: &str| CString::new(text).unwrap_or_default();
        let options: Vec<_> = options.iter().map(|it| terminated(it)).collect();
        let options: Vec<_> = options.iter().map(|it| it.as_ptr()).collect();
        let (source, name) = (terminated(source), c"demitasse".as_ptr());
        let mut program = null_mut();
        // SAFETY: the strings outlast the calls, and the program is destroyed after its last use.
        unsafe {
            let status =
                (self.nvrtcCreateProgram)(&mut program, source.as_ptr(), name, 0, null(), null());
            self.check(status)?;
            let status =
                (self.nvrtcCompileProgram)(program, options.len() as i32, options.as_ptr());
            let image = match self.check(status) {
                Ok(()) if makes_cubin => {
                    self.read(program, self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN)
                }
                Ok(()) => self.read(program, self.nvrtcGetPTXSize, self.nvrtcGetPTX),
                Err(error) => {
                    // An error has no room for the log.
                    let log = self.read(
                        program,
                        self.nvrtcGetProgramLogSize,
                        self.nvrtcGetProgramLog,
                    );
                    eprintln!("{}", String::from_utf8_lossy(&log.unwrap_or_default()));
                    Err(error)
                }
            };
            (self.nvrtcDestroyProgram)(&mut program);
            image
        }
    }

    /// # Safety
    ///
    /// The program is live, and `get` writes as many bytes as `size` says.
    unsafe fn read(
        &self,
        program: Handle,
        size: unsafe extern "C" fn(Handle, *mut usize) -> Status,
        get: unsafe extern "C" fn(Handle, *mut c_char) -> Status,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the caller's promise.
        unsafe {
            self.check(size(program, &mut len))?;
            let mut bytes = vec![0u8; len];
            self.check(get(program, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }

    fn check(&self, status: Status) -> Result {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: NVRTC has a static string for any status.
        let name = unsafe { CStr::from_ptr((self.nvrtcGetErrorString)(status)) };
        let name = name.to_str().unwrap_or_default();
        let name = name.trim_start_matches("NVRTC_ERROR_");
        Err(error!(Device, "NVRTC failed: {}", name))
    }
}
