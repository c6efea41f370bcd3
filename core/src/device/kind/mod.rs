//! The operations that a device may recognise, what each must compute, and how its numbers are packed
//! into [`Params`](super::Params). No code outside this module knows that packing.

/// Defines a family's enum with the list of its members, which no other crate could `match` to the end.
macro_rules! members {
    ($(#[$meta:meta])* pub enum $Family:ident { $($(#[$doc:meta])* $Member:ident,)* }) => {
        $(#[$meta])*
        pub enum $Family { $($(#[$doc])* $Member,)* }

        impl $Family {
            /// Every member.
            pub const ALL: &'static [Self] = &[$(Self::$Member),*];
        }
    };
}

/// As `members`, for an enum whose variants may each hold a family.
macro_rules! kinds {
    ($(#[$meta:meta])* pub enum Kind { $($(#[$doc:meta])* $Kind:ident $(($Family:ident))?,)* }) => {
        $(#[$meta])*
        pub enum Kind { $($(#[$doc])* $Kind $(($Family))?,)* }

        impl Kind {
            /// Every kind, with every member of each family. A device's tests can use it to notice
            /// those that a later version adds.
            pub fn all() -> impl Iterator<Item = Self> {
                core::iter::empty()$(.chain(kinds!(@list $Kind $($Family)?)))*
            }
        }
    };
    (@list $Kind:ident) => { [Self::$Kind] };
    (@list $Kind:ident $Family:ident) => { $Family::ALL.iter().copied().map(Self::$Kind) };
}

mod attention;
mod index;
mod lane;
mod levels;
mod map;
mod quantized;
mod sort;
mod sum;
mod window;

#[doc(hidden)]
pub use attention::{AttentionParams, AttentionSettings, Causal};
pub use index::{Index, Lookup};
pub use lane::{Lane, LaneParams, Lanes};
pub use levels::{Levels, LevelsParams};
pub use map::{Map, MapParams};
pub use quantized::{Quantized, QuantizedParams};
pub use sort::Sorting;
pub use sum::SumParams;
pub use window::{Geometry, Window};
pub(crate) use window::{PaddedPool, taps_within};

kinds! {
    /// What a [`Task`](super::Task) computes.
    ///
    /// Operands have one dtype unless a kind says otherwise. Kernels compute in its
    /// [wide](crate::DType::wide) dtype and round once. Integers wrap. Scalars and words are those of
    /// the task's [`Params`](super::Params), for which each kind has a reader:
    ///
    /// | kind | its numbers | its loops |
    /// |---|---|---|
    /// | `Fill`, `Copy`, `Map` | [`MapParams`] | [`Joint`](crate::pattern::Joint) |
    /// | `AddTo`, `AddProduct`, `MatMul` | [`SumParams`] | [`Contraction`](super::Contraction) |
    /// | `Lane` | [`LaneParams`] | [`Lanes`] |
    /// | `Window`, `PaddedWindow`, `NarrowWeight` | [`Geometry`] | [`Geometry`] |
    /// | `Index` | [`Lookup`] | [`Lookup`] |
    /// | `ArgSort` | [`Sorting`] | [`Sorting`] |
    /// | `Quantized` | [`QuantizedParams`] | [`QuantizedParams`] |
    /// | `Levels` | [`LevelsParams`] | [`LevelsParams`] |
    ///
    /// A [`Nest`](super::Nest) holds such loops in a form that a device can take apart.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Kind {
        /// No inputs. Every element becomes scalar 0.
        Fill,
        /// One input, in place, broadcast to the output.
        Copy,
        /// Inputs `a` and perhaps `c`; the output is `α·Σa + β·c`, or `α·Σa` without `c`.
        ///
        /// `a` and the output broadcast together, and the sum runs over the axes where the output has
        /// dim 1. `c` is in place, and broadcasts to the output. `α` and `β` are scalars 0 and 1.
        AddTo,
        /// Inputs `a`, `b` and perhaps `c`: as [`AddTo`](Self::AddTo), with `a·b` for `a`.
        AddProduct,
        /// As [`AddProduct`](Self::AddProduct), with the matrix product over the last two axes for
        /// `a·b`. Only the axes before those broadcast and are summed. Bits 0 and 1 of word 4 say that
        /// the matrices of `a` and of `b` are to be transposed first. An operand with fewer than two
        /// axes is padded on the left with dims of 1.
        MatMul,
        /// Each element of the output comes from the same element of each input.
        Map(Map),
        /// Work along whole axes: reductions, softmax, normalisations and losses.
        Lane(Lane),
        /// Work on sliding windows: convolution and pooling.
        Window(Window),
        /// Reads or writes at places that an integer tensor names.
        Index(Index),
        /// One input of any dtype. The output is contiguous i32 with its dims, but for the last, which
        /// may be shorter. Along that axis it holds the positions of the input's first elements in
        /// sorted order. NaN is greater than any number, and equal elements keep their order.
        ArgSort,
        /// An operation that is known only by its name, such as a user's. Nothing about its operands has been checked.
        Custom,
        /// As [`Window`](Self::Window), with uneven padding, and with padding and dilation in pools.
        /// [`Geometry::of_padded`] gives its sizes. Where a device with memory of its own declines the
        /// forward pass, other kinds do the work; one that takes it must take the gradients too.
        PaddedWindow(Window),
        /// As [`PaddedWindow`](Self::PaddedWindow), only for [`Window::Conv`] and
        /// [`Window::ConvInputGrad`]. The weight is f16, bf16 or i8, and the other operands are f32.
        /// Where a device with memory of its own declines it, the weight is cast first.
        NarrowWeight(Window),
        /// A layer on int8 levels. Where a device with memory of its own declines it, other kinds do
        /// the work.
        Quantized(Quantized),
        /// Another operation on 8-bit levels, which other kinds can do likewise.
        Levels(Levels),
        /// A step of Adam, which is [fused](Self::is_fused) and only for host memory. The inputs are `g`,
        /// `m` and `v`, and a vector of two f64s, `β₁` and `β₂`. The output `p` has the dims of the
        /// first three, and no two of these four share an element.
        ///
        /// Unlike any other kind it reads its output, and writes two inputs: `m = (1 − β₁)·g + β₁·m`,
        /// `v = (1 − β₂)·g² + β₂·v`, and then `p` is the [`Map::AddOverSqrt`] of `m`, `v` and `p`.
        AdamStep,
    }
}

impl Kind {
    /// Whether it is the work of a composite, in one kernel. It has no portable one, and only a device
    /// that [fuses](super::Device::fuses) that composite is offered it.
    pub const fn is_fused(self) -> bool {
        use Map::*;
        matches!(
            self,
            Self::Map(GeluTanh | GeluTanhGrad | Relu6Grad | Elu | EluGrad)
                | Self::Map(Hardsigmoid | HardsigmoidGrad | Hardswish | HardswishGrad)
                | Self::Map(LogAddExp | LogAddExpGrad | SmoothL1 | SmoothL1Grad)
                | Self::Lane(Lane::UnitLength)
                | Self::Index(Index::Scatter)
                | Self::AdamStep
        )
    }
}
