//! Loops that stay fast in a build optimised for size.

/// Repeats `$body` for each `$i` below `$count`, which is at most 4 or the stated 5 or 8. A loop would
/// stay a loop in a build optimised for size, and keep its arrays out of the registers.
#[doc(hidden)]
#[macro_export]
macro_rules! unrolled {
    ($i:ident < $count:expr => $body:expr) => {
        unrolled!(@ $i, $count, $body, 0 1 2 3)
    };
    ($i:ident < $count:expr, up to 5 => $body:expr) => {
        unrolled!(@ $i, $count, $body, 0 1 2 3 4)
    };
    ($i:ident < $count:expr, up to 8 => $body:expr) => {
        unrolled!(@ $i, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $i:ident, $count:expr, $body:expr, $($each:literal)*) => {{
        const { assert!($count <= [$($each),*].len()) };
        $(if const { $each < $count } {
            let $i: usize = $each;
            $body;
        })*
    }};
}
// An emitted crate holds this one as a module, so the macro needs a path that is not the root's.
pub use unrolled;

/// Runs `$body` `$count` times, which is at least once. A build optimised for size would test at the
/// top of a `for`, and take two more instructions an iteration.
macro_rules! repeat {
    ($count:expr => $body:expr) => {{
        let mut left: usize = $count;
        loop {
            $body;
            left -= 1;
            if left == 0 {
                break;
            }
        }
    }};
}
