//! Which kernels exist, and the source of each.

use std::fmt::Write;

use demitasse_core::DType;
use demitasse_core::device::{Index, Kind, Lane, Map, Window};

use crate::args::{Args, MAX_LOOPS, OPERANDS, OUTPUT};

/// The threads of every block.
pub const BLOCK: usize = 256;
/// The sides of the tiles that are transposed in shared memory. No vector is as long.
pub(crate) const SMALL_TILE: usize = 32;
pub(crate) const LARGE_TILE: usize = 64;
/// The most taps of a window for which kernels are specialised.
pub(crate) const SMALL_WINDOW: usize = 32;
/// The widest access to memory.
pub(crate) const VECTOR_BYTES: usize = 16;

macro_rules! ops {
    (own: $($own:ident)*; $($family:ident: $($member:ident)*;)*) => {
        /// What a kernel computes. The kernels know each by the same name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Op {
            $($own,)*
            $($($member,)*)*
        }

        impl Op {
            pub const ALL: &[Self] = &[$(Self::$own,)* $($(Self::$member,)*)*];

            /// The namesake of a member of one of core's families.
            pub fn of(kind: Kind) -> Option<Self> {
                match kind {
                    $($(Kind::$family($family::$member) => Some(Self::$member),)*)*
                    _ => None,
                }
            }
        }
    };
}

ops! {
    own: Fill Scale Sum Average ArgSort Unfold Fold;
    Map: Neg Abs Sign Square Affine ScalarOver Clamp Relu LeakyRelu Exp Log Log1p Sqrt Rsqrt Recip
        Sin Cos Tanh Sigmoid Erf Gelu Silu Softplus Floor Ceil Round Add Sub Mul Div Pow Maximum
        Minimum Eq Ne Lt Le Gt Ge IsInf IsFinite BitAnd BitOr BitXor BitNot Where MaskedFill Cast
        AddOverSqrt ReluGrad LeakyReluGrad AbsGrad ClampGrad TanhGrad SigmoidGrad GeluGrad SiluGrad
        SoftplusGrad MaximumGrad MinimumGrad Arange Uniform Normal Dropout Remainder
        FloorDivide Atan2;
    Lane: Count Max Min Any All ArgMax ArgMin CumSum LogSumExp Var Std Mean InverseStd Normalize
        NormalizeGrad NormalizeWeightGrad Softmax SoftmaxGrad LogSoftmax LogSoftmaxGrad CrossEntropy
        CrossEntropyGrad MseLoss MseLossGrad BceWithLogits BceWithLogitsGrad;
    Window: Conv ConvInputGrad ConvWeightGrad MaxPool MaxPoolPick MaxPoolGrad AvgPool
        AvgPoolGrad;
    Index: Gather ScatterAdd ScatterMax;
}

/// The dtypes that the kernels know. Each one's code is its place here, counted from 1.
pub(crate) const DTYPES: [DType; 10] = {
    use DType::*;
    [F32, F64, F16, BF16, I8, I16, I32, I64, U8, Bool]
};

/// The number that stands for a dtype in the kernels, and 0 for none.
pub fn dtype_code(dtype: Option<DType>) -> i32 {
    let place = DTYPES.iter().position(|&known| Some(known) == dtype);
    place.map_or(0, |place| place as i32 + 1)
}

/// A file of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// Elementwise work.
    Map,
    /// Reductions and other work along whole axes.
    Rowwise,
    /// Gathering, scattering and sorting.
    Index,
    /// Pooling, and the unfolding of convolutions.
    Window,
}

/// A family's source for one type to compute in. [`Kernel::settings`] make a kernel of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    /// The file.
    pub family: Family,
    /// f32, f64, i32 or i64.
    pub wide: DType,
}

/// What is compiled, and cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The source.
    pub program: Program,
    /// The values of [`SETTINGS`].
    pub settings: [i32; 5],
}

/// The operation, the operands' dtypes at four bits each, whether indexes need 64 bits, and two
/// numbers that each family explains.
pub const SETTINGS: [&str; 5] = ["OP", "DTYPES", "LARGE", "WIDTH", "MASK"];

/// What a GPU has and plain C++ has not.
pub const GPU_PRELUDE: &str = include_str!("../kernels/gpu.cuh");

macro_rules! files {
    ($($name:literal),*) => {
        concat!($("#line 1 \"", $name, "\"\n", include_str!(concat!("../kernels/", $name))),*)
    };
}

impl Program {
    /// The source, which needs a prelude and the [`SETTINGS`] before it.
    pub fn source(self) -> String {
        let name = match self.wide {
            DType::F32 => "float",
            DType::F64 => "double",
            DType::I64 => "long long",
            _ => "int",
        };
        let mut source = format!(
            "typedef {name} W;\n#define IS_FLOAT {}\nconstexpr int BLOCK = {BLOCK}, \
             SMALL_TILE = {SMALL_TILE}, LARGE_TILE = {LARGE_TILE}, \
             SMALL_WINDOW = {SMALL_WINDOW}, OPERANDS = {OPERANDS}, OUTPUT = {OUTPUT}, \
             MAX_LOOPS = {MAX_LOOPS}, ARGS_BYTES = {};\n",
            u8::from(self.wide.is_float()),
            size_of::<Args>(),
        );
        let list = |all: String| all.replace(['[', ']'], "");
        let (ops, dtypes) = (list(format!("{:?}", Op::ALL)), list(format!("{DTYPES:?}")));
        // Writing to a string cannot fail.
        let _ = writeln!(source, "enum {{ {ops} }};\nenum {{ ABSENT, {dtypes} }};");
        source += files!("numbers.cuh", "args.cuh");
        source += match self.family {
            Family::Map => files!("formulas.cuh", "map.cu"),
            Family::Rowwise => files!("team.cuh", "rowwise.cu"),
            Family::Index => files!("sort.cuh", "index.cu"),
            Family::Window => files!("window.cu"),
        };
        source
    }
}

impl Kernel {
    /// All that NVRTC is given.
    pub fn source(&self) -> String {
        let settings = SETTINGS.iter().zip(self.settings);
        let settings = settings.map(|(name, value)| format!("constexpr int {name} = {value};\n"));
        let name = format!("#define NAME {}\n", self.name());
        name + &settings.collect::<String>() + GPU_PRELUDE + &self.program.source()
    }

    /// That of its entry point, which profilers show.
    pub(crate) fn name(&self) -> String {
        format!("demitasse_{}", self.op_name())
    }

    /// The name of what it computes.
    pub fn op_name(&self) -> String {
        format!("{:?}", Op::ALL[self.settings[0] as usize])
    }
}

#[cfg(feature = "seam")]
impl Kernel {
    /// Every [`op_name`](Self::op_name).
    pub fn op_names() -> Vec<String> {
        Op::ALL.iter().map(|op| format!("{op:?}")).collect()
    }
}
