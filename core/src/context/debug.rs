//! `Debug` for the public types whose fields are addresses and callbacks: it shows what their
//! methods tell instead.

#![forbid(unsafe_code)]

use core::fmt::{self, Debug, Formatter};

use crate::device::Task;
use crate::storage::Block;
use crate::{Backprop, Element, Elements, Inputs, Leaks, Memory, Operation, Output, Tables};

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
    [] Operation: name;
    [] Output<'_>: dims, dtype;
    [const BYTES: usize] Tables<BYTES>: len;
    [] Task<'_>: name, kind, params, inputs, output;
}

impl Debug for Leaks<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
