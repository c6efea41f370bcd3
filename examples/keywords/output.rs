//! Standard output, whose reader may leave early.

use std::fmt::Arguments;
use std::io::{ErrorKind, Write, stdout};

/// As `println!`, through [`show`].
macro_rules! say {
    ($($text:tt)*) => {
        $crate::output::show(format_args!("{}\n", format_args!($($text)*)))
    };
}

/// Prints at once. If a reader such as `head` has gone, the work goes on and the model is still saved.
pub fn show(text: Arguments<'_>) {
    let mut out = stdout();
    if let Err(error) = out.write_fmt(text).and_then(|()| out.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        eprintln!("error: standard output: {error}");
        std::process::exit(1);
    }
}
