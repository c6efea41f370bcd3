//! The operators that are supported, and what is checked of every node.

use super::formula::Formula;
use super::lower::{
    branches, elementwise, indexing, integer_products, losses, norms, products, quantization,
    recurrent, reductions, resize, sequences, shapes, windows,
};
use super::node::Node;
use super::proto::{NodeProto, at_most};
use super::reader::domain;
use crate::error::Result;
use crate::limits::{self, VALUES as MANY};
use crate::ops::{self, Binary, Compare, Reduction, Unary};

/// The latest version of ONNX's operators whose meaning is known.
const LATEST_OPSET: i64 = 22;

struct Entry {
    /// With its domain and a dot before it, unless that is ONNX's own.
    name: &'static str,
    /// The first opset in which it means what `lower` makes of it.
    oldest: i64,
    /// How many inputs are required, and how many it can have.
    inputs: [usize; 2],
    lower: fn(&mut Node<'_, '_>) -> Result,
}

pub(crate) fn operators() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|entry| entry.name)
}

/// Adds a node's work to the graph, or refuses it.
pub(super) fn lower<'a>(mut node: Node<'a, '_>, proto: &NodeProto<'a>) -> Result {
    node.operator = proto.operator;
    let domain = domain(proto.domain);
    let entry = find(domain, proto.operator).ok_or_else(|| match domain {
        "" => fault!(Unsupported, "this operator"),
        _ => fault!(Unsupported, "this operator of the domain {domain}"),
    })?;
    let opset = node.reader.opsets.get(domain).copied();
    let opset = opset.ok_or_else(|| fault!(Format, "the model gives no opset for its domain"))?;
    let (oldest, latest) = (
        entry.oldest,
        if domain.is_empty() { LATEST_OPSET } else { 1 },
    );
    ensure!(
        (oldest..=latest).contains(&opset),
        Unsupported,
        "opset {opset}: export with one from 11 to {LATEST_OPSET}"
    );
    node.opset = opset;

    let given = node
        .inputs
        .iter()
        .rposition(Option::is_some)
        .map_or(0, |last| last + 1);
    node.inputs.truncate(given);
    let [least, most] = entry.inputs;
    ensure!(
        given <= most,
        Format,
        "it has {given} inputs, but takes at most {most}"
    );
    (0..least).try_for_each(|place| node.input(place).map(drop))?;

    node.attributes =
        at_most(limits::HOST_ELEMENTS, "attributes", proto.attributes)?.collect::<Result<_>>()?;
    (entry.lower)(&mut node)?;
    for attribute in std::mem::take(&mut node.attributes) {
        node.refuse(&format!("the attribute {}", attribute.name));
    }
    Ok(())
}

fn find(domain: &str, operator: &str) -> Option<&'static Entry> {
    let wanted = (domain, operator);
    TABLE
        .iter()
        .find(|entry| entry.name.rsplit_once('.').unwrap_or(("", entry.name)) == wanted)
}

macro_rules! table {
    ($($name:literal $oldest:literal $inputs:tt => $lower:expr;)*) => {
        &[$(Entry { name: $name, oldest: $oldest, inputs: $inputs, lower: $lower }),*]
    };
}

static TABLE: &[Entry] = table! {
    "Abs" 6 [1, 1] => |node| node.apply(Unary::Abs);
    "Acos" 7 [1, 1] => |node| node.map(elementwise::acos);
    "Acosh" 9 [1, 1] => |node| node.widened(|node| node.map(elementwise::acosh));
    "Add" 7 [2, 2] => |node| node.apply(Binary::Add);
    "And" 7 [2, 2] => |node| node.apply(Binary::And);
    "ArgMax" 1 [1, 1] => |node| reductions::arg_extreme(node, true);
    "ArgMin" 1 [1, 1] => |node| reductions::arg_extreme(node, false);
    "Asin" 7 [1, 1] => |node| node.map(elementwise::asin);
    "Asinh" 9 [1, 1] => |node| node.widened(|node| node.map(elementwise::asinh));
    "Atan" 7 [1, 1] => |node| node.map(elementwise::atan);
    "Atanh" 9 [1, 1] => |node| node.map(elementwise::atanh);
    "AveragePool" 7 [1, 1] => windows::average_pool;
    "BatchNormalization" 9 [5, 5] => norms::batch;
    "BitwiseAnd" 18 [2, 2] => |node| node.apply(Formula::of_two(|a, b| a.bitwise_and(b)));
    "BitwiseNot" 18 [1, 1] => |node| node.map(|x| x.bitwise_not());
    "BitwiseOr" 18 [2, 2] => |node| node.apply(Formula::of_two(|a, b| a.bitwise_or(b)));
    "BitwiseXor" 18 [2, 2] => |node| node.apply(Formula::of_two(|a, b| a.bitwise_xor(b)));
    "Cast" 6 [1, 1] => elementwise::cast;
    "CastLike" 15 [2, 2] => elementwise::cast_like;
    "Ceil" 6 [1, 1] => |node| node.apply(Unary::Ceil);
    "Celu" 12 [1, 1] => elementwise::celu;
    "Clip" 11 [1, 3] => elementwise::clip;
    "Concat" 4 [1, MANY] => shapes::concat;
    "Constant" 1 [0, 0] => shapes::constant;
    "ConstantOfShape" 9 [1, 1] => shapes::constant_of_shape;
    "Conv" 1 [2, 3] => windows::conv;
    "ConvInteger" 10 [2, 4] => integer_products::conv;
    "ConvTranspose" 11 [2, 3] => windows::conv_transpose;
    "Cos" 7 [1, 1] => |node| node.apply(Unary::Cos);
    "Cosh" 9 [1, 1] => |node| node.widened(|node| node.map(elementwise::cosh));
    "CumSum" 11 [2, 2] => reductions::cumsum;
    "DepthToSpace" 1 [1, 1] => shapes::depth_to_space;
    "DequantizeLinear" 10 [2, 3] => quantization::dequantize_linear;
    "Div" 7 [2, 2] => |node| node.apply(Binary::Div);
    "Dropout" 10 [1, 3] => elementwise::dropout;
    "DynamicQuantizeLinear" 11 [1, 1] => quantization::dynamic_quantize_linear;
    "Einsum" 12 [1, 16] => products::einsum;
    "Elu" 6 [1, 1] => elementwise::elu;
    "Equal" 7 [2, 2] => |node| node.apply(Compare::Equal);
    "Erf" 9 [1, 1] => |node| node.map(|x| x.erf());
    "Exp" 6 [1, 1] => |node| node.apply(Unary::Exp);
    "Expand" 8 [2, 2] => |node| node.apply(ops::Expand);
    "EyeLike" 9 [1, 1] => shapes::eye_like;
    "Flatten" 1 [1, 1] => shapes::flatten;
    "Floor" 6 [1, 1] => |node| node.apply(Unary::Floor);
    "GRU" 7 [3, 6] => recurrent::gru;
    "Gather" 1 [2, 2] => indexing::gather;
    "GatherElements" 11 [2, 2] => indexing::gather_elements;
    "GatherND" 11 [2, 2] => indexing::gather_nd;
    "Gelu" 20 [1, 1] => elementwise::gelu;
    "Gemm" 7 [2, 3] => products::gemm;
    "GlobalAveragePool" 1 [1, 1] => |node| windows::global_pool(node, Reduction::Mean);
    "GlobalMaxPool" 1 [1, 1] => |node| windows::global_pool(node, Reduction::Max);
    "Greater" 7 [2, 2] => |node| node.apply(Compare::Greater);
    "GreaterOrEqual" 12 [2, 2] => |node| node.apply(Compare::GreaterEqual);
    "GroupNormalization" 18 [3, 3] => norms::group;
    "HardSigmoid" 6 [1, 1] => elementwise::hard_sigmoid;
    "HardSwish" 14 [1, 1] => |node| node.apply(Unary::HardSwish);
    "Hardmax" 1 [1, 1] => reductions::hardmax;
    "Identity" 1 [1, 1] => shapes::identity;
    "If" 1 [1, 1] => |node| branches::lower_if(node, lower);
    "InstanceNormalization" 6 [3, 3] => norms::instance;
    "IsInf" 10 [1, 1] => elementwise::is_inf;
    "IsNaN" 9 [1, 1] => |node| node.map(|x| x.isnan());
    "LRN" 1 [1, 1] => |node| node.widened(norms::local_response);
    "LSTM" 7 [3, 8] => recurrent::lstm;
    "LayerNormalization" 1 [2, 3] => norms::layer;
    "LeakyRelu" 6 [1, 1] => elementwise::leaky_relu;
    "Less" 7 [2, 2] => |node| node.apply(Compare::Less);
    "LessOrEqual" 12 [2, 2] => |node| node.apply(Compare::LessEqual);
    "Log" 6 [1, 1] => |node| node.apply(Unary::Log);
    "LogSoftmax" 1 [1, 1] => |node| reductions::softmax(node, true);
    "LpNormalization" 1 [1, 1] => |node| node.widened(norms::lp);
    "LpPool" 2 [1, 1] => |node| node.widened(windows::lp_pool);
    "MatMul" 1 [2, 2] => products::matmul;
    "MatMulInteger" 10 [2, 4] => integer_products::matmul;
    "Max" 8 [1, MANY] => |node| elementwise::fold(node, Binary::Maximum);
    "MaxPool" 1 [1, 1] => windows::max_pool;
    "Mean" 8 [1, MANY] => elementwise::mean;
    "MeanVarianceNormalization" 9 [1, 1] => |node| node.widened(norms::mean_variance);
    "Min" 8 [1, MANY] => |node| elementwise::fold(node, Binary::Minimum);
    "Mish" 18 [1, 1] => |node| node.map(|x| x.mul(x.softplus()?.tanh()?));
    "Mod" 10 [2, 2] => elementwise::modulo;
    "Mul" 7 [2, 2] => |node| node.apply(Binary::Mul);
    "Neg" 6 [1, 1] => |node| node.apply(Unary::Neg);
    "NegativeLogLikelihoodLoss" 12 [2, 3] => losses::negative_log_likelihood;
    "Not" 1 [1, 1] => |node| node.apply(Unary::Not);
    "OneHot" 11 [3, 3] => indexing::one_hot;
    "Or" 7 [2, 2] => |node| node.apply(Binary::Or);
    "PRelu" 7 [2, 2] => |node| node.apply(Binary::Prelu);
    "Pad" 11 [2, 4] => shapes::pad;
    "Pow" 7 [2, 2] => elementwise::pow;
    "QLinearConv" 10 [8, 9] => integer_products::linear_conv;
    "QLinearMatMul" 10 [8, 8] => integer_products::linear_matmul;
    "QuantizeLinear" 10 [2, 3] => quantization::quantize_linear;
    "RNN" 7 [3, 6] => recurrent::rnn;
    "Range" 11 [3, 3] => |node| node.apply(ops::Range);
    "Reciprocal" 6 [1, 1] => |node| node.map(|x| x.recip());
    "ReduceL1" 1 [1, 2] => reductions::l1;
    "ReduceL2" 1 [1, 2] => |node| node.widened(reductions::l2);
    "ReduceLogSum" 1 [1, 2] => |node| node.widened(reductions::log_sum);
    "ReduceLogSumExp" 1 [1, 2] => reductions::log_sum_exp;
    "ReduceMax" 1 [1, 2] => |node| reductions::reduce(node, Reduction::Max);
    "ReduceMean" 1 [1, 2] => |node| reductions::reduce(node, Reduction::Mean);
    "ReduceMin" 1 [1, 2] => |node| reductions::reduce(node, Reduction::Min);
    "ReduceProd" 1 [1, 2] => |node| reductions::reduce(node, Reduction::Product);
    "ReduceSum" 1 [1, 2] => reductions::sum;
    "ReduceSumSquare" 1 [1, 2] => reductions::sum_square;
    "Relu" 6 [1, 1] => |node| node.apply(Unary::Relu);
    "Reshape" 5 [2, 2] => shapes::reshape;
    "Resize" 11 [1, 4] => resize::lower;
    "Round" 11 [1, 1] => |node| node.apply(Unary::Round);
    "ScatterElements" 11 [3, 3] => indexing::scatter_elements;
    "ScatterND" 11 [3, 3] => indexing::scatter_nd;
    "Selu" 6 [1, 1] => elementwise::selu;
    "SequenceAt" 11 [2, 2] => sequences::sequence_at;
    "Shape" 1 [1, 1] => shapes::shape;
    "Shrink" 9 [1, 1] => elementwise::shrink;
    "Sigmoid" 6 [1, 1] => |node| node.apply(Unary::Sigmoid);
    "Sign" 9 [1, 1] => |node| node.apply(Unary::Sign);
    "Sin" 7 [1, 1] => |node| node.apply(Unary::Sin);
    "Sinh" 9 [1, 1] => |node| node.widened(|node| node.map(elementwise::sinh));
    "Size" 1 [1, 1] => shapes::size;
    "Slice" 10 [3, 5] => |node| node.apply(ops::Slice);
    "Softmax" 1 [1, 1] => |node| reductions::softmax(node, false);
    "SoftmaxCrossEntropyLoss" 12 [2, 3] => losses::softmax_cross_entropy;
    "Softplus" 1 [1, 1] => |node| node.map(|x| x.softplus());
    "Softsign" 1 [1, 1] => |node| node.map(elementwise::softsign);
    "SpaceToDepth" 1 [1, 1] => shapes::space_to_depth;
    "Split" 2 [1, 2] => shapes::split;
    "SplitToSequence" 11 [1, 2] => sequences::split_to_sequence;
    "Sqrt" 6 [1, 1] => |node| node.apply(Unary::Sqrt);
    "Squeeze" 1 [1, 2] => shapes::squeeze;
    "Sub" 7 [2, 2] => |node| node.apply(Binary::Sub);
    "Sum" 8 [1, MANY] => |node| elementwise::fold(node, Binary::Add);
    "Tan" 7 [1, 1] => |node| node.map(elementwise::tan);
    "Tanh" 6 [1, 1] => |node| node.apply(Unary::Tanh);
    "ThresholdedRelu" 10 [1, 1] => elementwise::thresholded_relu;
    "Tile" 6 [2, 2] => |node| node.apply(ops::Tile);
    "TopK" 10 [2, 2] => indexing::top_k;
    "Transpose" 1 [1, 1] => shapes::transpose;
    "Trilu" 14 [1, 2] => shapes::trilu;
    "Unsqueeze" 1 [1, 2] => shapes::unsqueeze;
    "Where" 9 [3, 3] => |node| node.apply(ops::Select);
    "Xor" 7 [2, 2] => |node| node.apply(Formula::of_two(|a, b| a.logical_xor(b)));

    // What ONNX Runtime's quantiser writes.
    "com.microsoft.DequantizeLinear" 1 [2, 3] => quantization::dequantize_linear;
    "com.microsoft.DynamicQuantizeLSTM" 1 [3, 12] => recurrent::dynamic_lstm;
    "com.microsoft.QGemm" 1 [6, 9] => integer_products::gemm;
    "com.microsoft.QLinearAdd" 1 [8, 8] => |node| quantization::binary(node, Binary::Add);
    "com.microsoft.QLinearAveragePool" 1 [5, 5] => quantization::average_pool;
    "com.microsoft.QLinearConcat" 1 [5, MANY] => quantization::concat;
    "com.microsoft.QLinearGlobalAveragePool" 1 [5, 5] => quantization::global_average_pool;
    "com.microsoft.QLinearLeakyRelu" 1 [5, 5] => |node| quantization::unary(node, elementwise::leaky_relu);
    "com.microsoft.QLinearMul" 1 [8, 8] => |node| quantization::binary(node, Binary::Mul);
    "com.microsoft.QLinearSigmoid" 1 [5, 5] => |node| quantization::unary(node, |node| node.apply(Unary::Sigmoid));
    "com.microsoft.QLinearSoftmax" 1 [5, 5] => quantization::softmax;
    "com.microsoft.QLinearWhere" 1 [9, 9] => quantization::select;
    "com.microsoft.QuantizeLinear" 1 [2, 3] => quantization::quantize_linear;
};
