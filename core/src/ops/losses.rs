//! The losses that have kernels. Each gives the mean over its input, with no axes.

use super::lanes::{Axes, add_fused, gradient, is_recorded, on_floats, reciprocal, scalar_of};
use super::softmax::add_softmax_gradient;
use crate::device::Lane;
use crate::error::named;
use crate::kernels::rowwise::{classes, loss};
use crate::pattern::Pattern;
use crate::{Backprop, Operation, Result, Saves, Tensor, error};

const BOTH_INPUTS: Saves = Saves::input(0).and(Saves::input(1));
const LABELS: u8 = 0b10;
const F16_GREATEST_EXPONENT: u32 = 15;

// Every training image links all that these rules reach. So the higher orders use one rule, the
// first order's kernel, and `add_product`.

/// Scalar 0 is the reciprocal of the number of labels.
static CROSS_ENTROPY: Operation =
    on_floats("cross_entropy", Lane::CrossEntropy, classes::cross_entropy)
        .own_dtype(LABELS)
        .with_gradient(&[BOTH_INPUTS, Saves::NO_GRADIENT], cross_entropy_rule);

/// Recorded only with a constant `g` and no `c`. Scalar 0 is then `g` over the number of labels.
static SLOPE: Operation = gradient(
    "cross_entropy",
    Lane::CrossEntropyGrad,
    classes::probabilities,
    3,
)
.own_dtype(LABELS)
.with_gradient(&[Saves::input(0), Saves::NO_GRADIENT], scaled_softmax_rule);

static PROBABILITIES: Operation = on_floats("cross_entropy", Lane::Softmax, classes::probabilities)
    .with_gradient(&[Saves::input(0)], scaled_softmax_rule);

fn cross_entropy_rule(step: &Backprop<'_, '_>) -> Result {
    let (logits, labels) = (step.input(0)?, step.input(1)?);
    let inputs = [&logits, &labels, step.grad(), step.dest()];
    if !is_recorded(&inputs) {
        return add_fused(step, &SLOPE, &inputs);
    }
    let ctx = logits.context();
    // The kernel divides by the number of labels, which in 16 bits would underflow before a scaled loss
    // raised the result. A power of two near that number makes up for it until the last product.
    let (gain, share, inverse_gain) = match logits.dtype().is_half() {
        true => {
            let gain = f64::from(1u32 << labels.numel().ilog2().min(F16_GREATEST_EXPONENT));
            (gain, gain * scalar_of(step), 1.0 / gain)
        }
        false => (1.0, scalar_of(step), 1.0),
    };
    let g = ctx.new_dense(ctx.keep(&Pattern::SCALAR)?, logits.dtype(), logits.device())?;
    g.fill(gain)?;
    let slope = Axes::of_step(step).map(&SLOPE, &[&logits, &labels, &g], share)?;
    step.add_product(&slope, step.grad(), inverse_gain)
}

/// For scalar 0 times the softmax of input 0, plus any constant.
fn scaled_softmax_rule(step: &Backprop<'_, '_>) -> Result {
    let probabilities = Axes::of_step(step).map(&PROBABILITIES, &[&step.input(0)?], 1.0)?;
    add_softmax_gradient(step, &probabilities, scalar_of(step))
}

static MSE_LOSS: Operation =
    on_floats("mse_loss", Lane::MseLoss, loss::mse_loss).with_gradient(&[BOTH_INPUTS], |step| {
        let (wanted, other) = (step.input(step.wanted())?, step.input(1 - step.wanted())?);
        let inputs = [&wanted, &other, step.grad(), step.dest()];
        if wanted.pattern().dims_geq(other.pattern()) && !is_recorded(&inputs) {
            return add_fused(step, &MSE_LOSS_GRAD, &inputs);
        }
        let difference = wanted.sub(&other)?;
        step.add_product(
            &difference,
            step.grad(),
            2.0 * reciprocal(difference.numel()),
        )
    });

static MSE_LOSS_GRAD: Operation = gradient("mse_loss", Lane::MseLossGrad, loss::mse_loss_grad, 3);

static BCE_WITH_LOGITS: Operation = on_floats(
    "bce_with_logits",
    Lane::BceWithLogits,
    loss::bce_with_logits,
)
.with_gradient(&[BOTH_INPUTS, Saves::input(0)], |step| {
    let logits = step.input(0)?;
    let share = reciprocal(logits.numel());
    if step.wanted() == 1 {
        return step.add_product(&logits, step.grad(), -share);
    }
    let targets = step.input(1)?;
    match [&logits, &targets, step.grad(), step.dest()] {
        inputs if is_recorded(&inputs) => {
            step.add_product(&logits.sigmoid()?.sub(&targets)?, step.grad(), share)
        }
        inputs => add_fused(step, &BCE_WITH_LOGITS_GRAD, &inputs),
    }
});

static BCE_WITH_LOGITS_GRAD: Operation = gradient(
    "bce_with_logits",
    Lane::BceWithLogitsGrad,
    loss::bce_with_logits_grad,
    3,
);

impl Tensor<'_> {
    /// The mean of `−log_softmax(self)` at each label.
    ///
    /// These logits are `[batch, classes, ...]` and the `labels` are `[batch, ...]`, or they are
    /// `[classes]` for one label with no axes. Labels have any integer dtype, and one outside
    /// `0..classes` is an error.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let logits = ctx.zeros([2, 2])?.require_grad()?;
    /// let loss = logits.cross_entropy(&ctx.from_slice(&[0, 1], [2])?)?;
    /// assert_eq!(loss.item::<f32>()?, 2f32.ln());
    /// loss.backward()?;
    /// assert_eq!(logits.grad()?.to_array::<f32, 4>()?, [-0.25, 0.25, 0.25, -0.25]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn cross_entropy(&self, labels: &Self) -> Result<Self> {
        named(&"cross_entropy", || {
            if !labels.dtype().is_integer() {
                return Err(error!(
                    DType,
                    "labels are {}, not integers: cast them",
                    labels.dtype()
                ));
            }
            let fits = match (self.dims(), labels.dims()) {
                ([_], []) => true,
                ([batch, _, rest @ ..], [count, others @ ..]) => {
                    batch == count && rest.iter().eq(others)
                }
                _ => false,
            };
            if !fits {
                return Err(error!(
                    Shape,
                    "logits {} and labels {} are not [batch, classes, ...] and [batch, ...]",
                    self.dims(),
                    labels.dims()
                ));
            }
            let raxis = self.rank().saturating_sub(2);
            let pattern = labels.pattern().unsqueeze(-1 - raxis as isize)?;
            let labels = labels.view_at(labels.context().keep(&pattern)?.link())?;
            let params = Axes(1 << raxis).params(reciprocal(labels.numel()));
            CROSS_ENTROPY
                .call(&[self, &labels])
                .params(params)
                .run(&Pattern::SCALAR)
        })
    }

    /// The mean of `(self − target)²`. The two broadcast.
    pub fn mse_loss(&self, target: &Self) -> Result<Self> {
        named(&"mse_loss", || {
            self.pattern().broadcast(target.pattern())?;
            self.mean_loss(&MSE_LOSS, target)
        })
    }

    /// The mean binary cross-entropy of `sigmoid(self)` against `targets`, which are probabilities
    /// with the same dims. Large logits do not overflow.
    #[doc(alias = "binary_cross_entropy_with_logits")]
    pub fn bce_with_logits(&self, targets: &Self) -> Result<Self> {
        if self.dims() != targets.dims() {
            let error = error!(
                Shape,
                "logits {} and targets {} differ",
                self.dims(),
                targets.dims()
            );
            return Err(error.during(&"bce_with_logits"));
        }
        self.mean_loss(&BCE_WITH_LOGITS, targets)
    }

    fn mean_loss(&self, operation: &'static Operation, target: &Self) -> Result<Self> {
        operation
            .call(&[self, target])
            .params(Axes::ALL.params(0.0))
            .run(&Pattern::SCALAR)
    }
}
