//! Finds NVIDIA's libraries when the program runs, and the functions that we call in them.
//!
//! Only functions that CUDA 12 and 13 share are declared, so one build serves both, beside any
//! other crate's bindings.

use std::env;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use demitasse_core::error::{Message, Value};
use demitasse_core::{Error, ErrorKind, Result};
use libloading::Library;

/// The variable that lists the folders to search.
const SEARCH_PATH: &str = if cfg!(windows) {
    "PATH"
} else {
    "LD_LIBRARY_PATH"
};

/// The functions of one library, as [`functions!`] declares them.
pub(super) trait Functions: Sized {
    /// The error is the name of a function that the library lacks.
    ///
    /// # Safety
    ///
    /// The library is the one that the functions are declared for, and stays loaded.
    unsafe fn find_in(library: &Library) -> Result<Self, &'static str>;
}

/// Declares a struct with a pointer to each C function.
macro_rules! functions {
    ($(#[$doc:meta])* struct $table:ident { $(fn $name:ident($($parameter:ty),* $(,)?) -> $result:ty;)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case, clippy::type_complexity)]
        pub(super) struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl super::library::Functions for $table {
            unsafe fn find_in(library: &libloading::Library) -> Result<Self, &'static str> {
                Ok(Self {$(
                    // SAFETY: the caller's promise, and the type is that of NVIDIA's header.
                    $name: *unsafe { library.get(stringify!($name)) }.map_err(|_| stringify!($name))?,
                )*})
            }
        }
    };
}
pub(super) use functions;

/// A library to look for.
pub(super) struct Wanted {
    /// What users call it.
    pub title: &'static str,
    /// Its files on Linux, the best first.
    pub linux: &'static [&'static str],
    /// Its files on Windows, the best first.
    pub windows: &'static [&'static str],
}

/// A library's functions, and the file that they are in.
pub(super) struct Loaded<F> {
    pub functions: F,
    pub file: PathBuf,
}

/// Load each library once and keep the outcome, since libraries and messages are never freed.
impl Wanted {
    /// Loads the first file that `accept` takes: in the folders of the search path, in their order,
    /// and then wherever the system looks.
    pub fn load<F: Functions>(
        &self,
        accept: impl Fn(&F) -> Result<(), String>,
    ) -> Result<Loaded<F>> {
        let path = env::var_os(SEARCH_PATH).unwrap_or_default();
        let on_the_path = env::split_paths(&path)
            .filter(|folder| !folder.as_os_str().is_empty())
            .flat_map(|folder| self.names().iter().map(move |name| folder.join(name)))
            .filter(|file| file.is_file());
        let bare_names = self.names().iter().map(PathBuf::from);
        first_accepted(on_the_path.chain(bare_names), accept).map_err(|refusal| {
            let cure = format!("install it, and put its folder on {SEARCH_PATH}");
            long_error(refusal.unwrap_or_else(|| format!("{}: {cure}", self.absence())))
        })
    }

    /// Loads the file that the system finds, and so the same one as NVIDIA's other libraries do.
    pub fn load_by_name<F: Functions>(&self) -> Result<F> {
        first_accepted(self.names().iter().map(PathBuf::from), |_| Ok(()))
            .map(|loaded| loaded.functions)
            .map_err(|refusal| long_error(refusal.unwrap_or_else(|| self.absence())))
    }

    fn names(&self) -> &'static [&'static str] {
        match cfg!(windows) {
            true => self.windows,
            false => self.linux,
        }
    }

    fn absence(&self) -> String {
        let names = self.names().join(" or ");
        format!("no {}: {names} was not found", self.title)
    }
}

/// The error says what is wrong with the first file that exists, if one does.
fn first_accepted<F: Functions>(
    files: impl Iterator<Item = PathBuf>,
    accept: impl Fn(&F) -> Result<(), String>,
) -> Result<Loaded<F>, Option<String>> {
    let mut first_refusal = None;
    for file in files {
        let Some(found) = open(&file) else { continue };
        match found.and_then(|functions| accept(&functions).map(|()| functions)) {
            Ok(functions) => return Ok(Loaded { functions, file }),
            Err(why) => first_refusal.get_or_insert(format!("{} {why}", file.display())),
        };
    }
    Err(first_refusal)
}

/// The file's functions, or what is wrong with it. `None` if the system knows no file of a bare name.
fn open<F: Functions>(file: &Path) -> Option<Result<F, String>> {
    // SAFETY: loading NVIDIA's libraries runs nothing that needs setting up.
    let library = match unsafe { Library::new(file) } {
        Ok(library) => ManuallyDrop::new(library),
        Err(_) if file.parent() == Some(Path::new("")) => return None,
        Err(error) => {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            return Some(Err(format!("does not load: {cause}")));
        }
    };
    // SAFETY: the file has the library's name, and is never unloaded.
    let functions = unsafe { F::find_in(&library) };
    Some(functions.map_err(|name| format!("lacks {name}: update it")))
}

/// Refuses a library of a CUDA that is newer than the driver's, which could not run its code.
pub(super) fn suits_driver(major: i32, driver_major: i32) -> Result<(), String> {
    match major <= driver_major {
        true => Ok(()),
        false => Err(format!(
            "is of CUDA {major} and the driver of CUDA {driver_major}: update the driver"
        )),
    }
}

/// A path is too long for an error's values, so it goes into a message of its own, which is never freed.
pub(super) fn long_error(text: String) -> Error {
    // Braces in a path must not be taken for the places of values.
    let braces = vec![Value::Text("{}"); text.matches("{}").count()];
    let message = Message::new(ErrorKind::Device, text.leak());
    Error::new(Box::leak(Box::new(message)), &braces)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_path_is_shown_as_it_is() {
        let text = "/opt/{}/a folder whose name is longer than a value/{}/libnvrtc.so.12";
        assert_eq!(super::long_error(text.into()).to_string(), text);
    }
}
