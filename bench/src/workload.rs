//! What is timed: the standard workloads, their odd neighbours, and their random inputs.

use fastrand::Rng;

use crate::operations::Operation;

/// The rate of every training step.
pub const LEARNING_RATE: f64 = 0.01;

const CLASSES: usize = 10;

/// The dilations of the three convolutions of [`Work::Tdnn`].
pub const DILATIONS: [usize; 3] = [1, 2, 3];

/// A computation on the inputs `a` and `b`, or a training step on a batch and then each layer's
/// weight and bias, laid out as in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Add,
    AddTransposed,
    CopyTransposed,
    Matmul,
    MatmulTransposed,
    Exp,
    Tanh,
    Softmax,
    SumAxis0,
    SumAxis1,
    Mlp,
    Tdnn,
    /// Its convolutions have as many groups as their weights imply.
    Cnn,
    /// The batch is `[time, batch, features]`, and the layers are input, recurrent and output.
    Rnn,
    Other(&'static Operation),
}

impl Work {
    pub fn is_step(self) -> bool {
        matches!(self, Self::Mlp | Self::Tdnn | Self::Cnn | Self::Rnn)
    }
}

pub struct Workload {
    pub name: String,
    pub work: Work,
    pub dims: Vec<Vec<usize>>,
}

pub struct Input {
    pub dims: Vec<usize>,
    pub values: Vec<f32>,
}

/// A workload with its data.
pub struct Problem {
    pub work: Work,
    pub inputs: Vec<Input>,
    pub labels: Vec<i32>,
}

impl Workload {
    pub fn new(name: impl ToString, work: Work, dims: &[&[usize]]) -> Self {
        Self {
            name: name.to_string(),
            work,
            dims: dims.iter().map(|dims| dims.to_vec()).collect(),
        }
    }

    fn step(name: &str, work: Work, batch: &[usize], weights: &[&[usize]]) -> Self {
        let mut step = Self::new(name, work, &[batch]);
        step.dims.extend(
            weights
                .iter()
                .flat_map(|weight| [weight.to_vec(), vec![weight[0]]]),
        );
        step
    }

    pub fn problem(&self) -> Problem {
        let mut rng = Rng::with_seed(1);
        let input = |(place, dims): (usize, &Vec<usize>)| {
            // A layer starts as in PyTorch, within one over the root of its fan-in.
            let is_parameter = self.work.is_step() && place > 0;
            let fan_in = if is_parameter {
                self.dims[(place - 1) | 1][1..].iter().product()
            } else {
                1usize
            };
            let bound = (fan_in as f32).sqrt().recip();
            let values = (0..dims.iter().product::<usize>())
                .map(|_| (2.0 * rng.f32() - 1.0) * bound)
                .collect();
            Input {
                dims: dims.clone(),
                values,
            }
        };
        let inputs = self.dims.iter().enumerate().map(input).collect();
        let batch = self.dims[0][usize::from(self.work == Work::Rnn)];
        Problem {
            work: self.work,
            inputs,
            labels: (0..batch).map(|_| rng.i32(0..CLASSES as i32)).collect(),
        }
    }
}

fn matmul(side: usize) -> Workload {
    Workload::new(
        format!("matmul_{side}"),
        Work::Matmul,
        &[&[side, side], &[side, side]],
    )
}

/// The nine workloads on one square matrix.
fn on_square(side: usize, size: &str) -> [Workload; 9] {
    let square: &[usize] = &[side, side];
    let on =
        |name, work, inputs| Workload::new(format!("{name}_{size}"), work, &vec![square; inputs]);
    [
        Workload::new(
            format!("matvec_{side}"),
            Work::MatmulTransposed,
            &[&[1, side], square],
        ),
        on("add", Work::Add, 2),
        on("add_transposed", Work::AddTransposed, 2),
        on("copy_transposed", Work::CopyTransposed, 1),
        on("exp", Work::Exp, 1),
        on("tanh", Work::Tanh, 1),
        on("softmax", Work::Softmax, 1),
        on("sum_axis0", Work::SumAxis0, 1),
        on("sum_axis1", Work::SumAxis1, 1),
    ]
}

fn mlp(name: &str, batch: usize, widths: &[usize]) -> Workload {
    let outputs = widths[1..].iter().chain(&[CLASSES]);
    let weights: Vec<_> = outputs
        .zip(widths)
        .map(|(&outputs, &inputs)| [outputs, inputs])
        .collect();
    Workload::step(
        name,
        Work::Mlp,
        &[batch, widths[0]],
        &weights.iter().map(|dims| &dims[..]).collect::<Vec<_>>(),
    )
}

fn tdnn(name: &str, batch: [usize; 3], width: usize) -> Workload {
    let hidden = [width, width, 3];
    Workload::step(
        name,
        Work::Tdnn,
        &batch,
        &[&[width, batch[1], 5], &hidden, &hidden, &[CLASSES, width]],
    )
}

fn cnn(name: &str, batch: [usize; 4], [first, second]: [usize; 2], groups: usize) -> Workload {
    let features = second * (batch[2] / 4) * (batch[3] / 4);
    Workload::step(
        name,
        Work::Cnn,
        &batch,
        &[
            &[first, batch[1], 3, 3],
            &[second, first / groups, 3, 3],
            &[CLASSES, features],
        ],
    )
}

fn rnn(name: &str, batch: [usize; 3], units: usize) -> Workload {
    Workload::step(
        name,
        Work::Rnn,
        &batch,
        &[&[units, batch[2]], &[units, units], &[CLASSES, units]],
    )
}

pub fn standard() -> Vec<Workload> {
    let mut all = vec![Workload::new("add_16", Work::Add, &[&[16], &[16]])];
    all.extend([64, 256, 1024].map(matmul));
    all.extend(on_square(1024, "1m"));
    all.extend([
        mlp("step_tiny", 16, &[64, 32]),
        mlp("step_mlp", 128, &[784, 512, 512]),
        tdnn("step_tdnn", [32, 40, 100], 128),
        cnn("step_cnn", [64, 1, 28, 28], [32, 64], 1),
        rnn("step_rnn", [100, 8, 40], 64),
    ]);
    all
}

/// The standard ones with 16 times the elements or the batch, which a GPU needs to be busy.
pub fn sixteen_fold() -> Vec<Workload> {
    let larger = |mut step: Workload| {
        step.dims[0][usize::from(step.work == Work::Rnn)] *= 16;
        step.name += "_x16";
        step
    };
    let steps = standard().into_iter().filter(|each| each.work.is_step());
    let operations = [matmul(4096)].into_iter().chain(on_square(4096, "16m"));
    operations.chain(steps.map(larger)).collect()
}

/// Sizes that fit no vector or tile, small batches, and ten times the size.
pub fn neighbours() -> Vec<Workload> {
    let mut all = Vec::from(
        [15, 160].map(|len| Workload::new(format!("add_{len}"), Work::Add, &[&[len], &[len]])),
    );
    all.extend([7, 63, 250, 1000, 1023, 2200].map(matmul));
    all.push(Workload::new(
        "matmul_7_by_1000",
        Work::MatmulTransposed,
        &[&[7, 1000], &[1000, 1000]],
    ));
    all.extend(
        [250, 1000, 1023, 3240]
            .into_iter()
            .flat_map(|side| on_square(side, &side.to_string())),
    );
    all.extend([
        mlp("step_tiny_odd", 7, &[63, 33]),
        mlp("step_tiny_160", 160, &[64, 32]),
        mlp("step_mlp_7", 7, &[784, 512, 512]),
        mlp("step_mlp_odd", 127, &[783, 500, 511]),
        mlp("step_mlp_1280", 1280, &[784, 512, 512]),
        tdnn("step_tdnn_odd", [7, 39, 101], 125),
        tdnn("step_tdnn_1000", [32, 40, 1000], 128),
        cnn("step_cnn_odd", [7, 3, 31, 29], [30, 63], 1),
        cnn("step_cnn_small_images", [64, 64, 8, 8], [128, 256], 1),
        cnn("step_cnn_large_images", [2, 3, 224, 224], [32, 64], 1),
        cnn("step_cnn_depthwise", [16, 3, 56, 56], [64, 64], 64),
        rnn("step_rnn_odd", [99, 7, 39], 63),
        rnn("step_rnn_1000", [1000, 8, 40], 64),
    ]);
    all
}
