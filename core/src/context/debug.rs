//! `Debug` for the public types whose fields are addresses and callbacks: it shows what their
//! methods tell instead.

#![forbid(unsafe_code)]

use core::fmt::{self, Debug, Formatter};

use super::{Backprop, Elements, Inputs, Leaks, Memory, Output, Tables};
use crate::device::Task;
use crate::meta::Element;
use crate::storage::Block;

macro_rules! show {
    ($([$($generics:tt)*] $name:ident $(<$($arguments:tt),*>)?: $($method:ident),*;)*) => {$(
        impl<$($generics)*> Debug for $name $(<$($arguments),*>)? {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($method), &self.$method()))*
                    .finish_non_exhaustive()
            }
        }
    )*};
}

show! {
    [] Backprop<'_, '_>: wanted, grad, dest, params;
    [] Block<'_>: address;
    [T: Element] Elements<'_, T>: dims;
    [] Inputs<'_>: count, params;
    [] Memory<'_>: ;
    [] Output<'_>: dims, dtype;
    [const BYTES: usize] Tables<BYTES>: len;
    [] Task<'_>: name, kind, params, inputs, output;
}

impl Debug for Leaks<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
