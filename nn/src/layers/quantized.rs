//! Layers on int8 levels, and training in float for them.

use demitasse_core::error::named;
use demitasse_core::quantized::Quantization;
use demitasse_core::{Context, DType, Result, Tensor, error};

use crate::{Mode, Module, Name, Visitor, VisitorMut};

/// As a [`Module`], its `weight` and its `bias` are parameters once they are floats to be trained, and
/// buffers while they are levels. `scales` and `multipliers` are buffers. The quantisations of the
/// input and the output are settings, as the stride is, and are not saved.
#[doc(inline)]
pub use demitasse_core::quantized::Layer as QuantizedLayer;

fn field<'a>(name: &'a Name<'_>, field: &'a str, tensor: &Tensor<'_>) -> Name<'a> {
    match tensor.dtype().is_float() {
        true => name.child(field),
        false => name.child(field).buffer(),
    }
}

impl<'c> Module<'c> for QuantizedLayer<'c> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        visitor(&field(name, "weight", &self.weight), &self.weight)?;
        if let Some(bias) = &self.bias {
            visitor(&field(name, "bias", bias), bias)?;
        }
        visitor(&name.child("scales").buffer(), &self.scales)?;
        visitor(&name.child("multipliers").buffer(), &self.multipliers)
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        visitor(&field(name, "weight", &self.weight), &mut self.weight)?;
        if let Some(bias) = &mut self.bias {
            visitor(&field(name, "bias", bias), bias)?;
        }
        visitor(&name.child("scales").buffer(), &mut self.scales)?;
        visitor(&name.child("multipliers").buffer(), &mut self.multipliers)
    }

    fn set_training(&self, _: bool) {}
}

/// Rounds f32 activations to int8 levels and back, so that a model trained in float learns to bear
/// that. In training it also follows their range.
///
/// ```
/// use demitasse::nn::FakeQuantize;
///
/// let ctx = demitasse::context();
/// let layer = FakeQuantize::new(ctx)?;
/// let y = layer.forward(&ctx.from_slice(&[-5.0f32, 0.4, 250.0], [3])?)?;
/// assert_eq!(y.to_array::<f32, 3>()?, [-5.0, 0.0, 250.0]);
/// assert_eq!(layer.quantization()?.zero_point, -123);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct FakeQuantize<'c> {
    /// Moving averages of the batches' least and greatest values. While both are 0, the next batch
    /// replaces them.
    #[module(buffer)]
    pub range: Tensor<'c>,
    /// The weight of a new batch in those averages, 0.01 at first. At 0 they stay.
    pub momentum: f32,
    mode: Mode,
}

impl<'c> FakeQuantize<'c> {
    /// A layer that has seen nothing yet.
    pub fn new(ctx: &'c Context<'c>) -> Result<Self> {
        let range = || ctx.with_defaults(DType::F32, || ctx.zeros([2]));
        Ok(Self {
            range: named(&"FakeQuantize::new", range)?,
            momentum: 0.01,
            mode: Mode::default(),
        })
    }

    /// The finest that covers the range. Give it to the [`QuantizedLayer`]s on both sides.
    pub fn quantization(&self) -> Result<Quantization> {
        let [min, max] = self.range.to_array()?;
        Ok(Quantization::covering(min, max))
    }

    /// [`Tensor::fake_quantize`] to the range, which in training first moves towards that of `x`.
    /// It reads the range on the host.
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        named(&"FakeQuantize", || {
            if !self.mode.is_training() {
                return x.fake_quantize(self.quantization()?);
            }
            let ctx = x.context();
            let [min, max] = ctx.no_grad(|| self.range_after(x))?;
            let y = x.fake_quantize(Quantization::covering(min, max))?;
            self.range.copy_from_slice(&[min, max])?;
            Ok(y)
        })
    }

    fn range_after(&self, x: &Tensor<'c>) -> Result<[f32; 2]> {
        if !(0.0..=1.0).contains(&self.momentum) {
            return Err(error!(Argument, "the momentum must be from 0 to 1"));
        }
        let seen: [f32; 2] = [x.min_all()?.item()?, x.max_all()?.item()?];
        if !seen.iter().all(|it| it.is_finite()) {
            return Err(error!(NotFinite, "the input has a NaN or an infinity"));
        }
        let old: [f32; 2] = self.range.to_array()?;
        let share = if old == [0.0; 2] { 1.0 } else { self.momentum };
        Ok([0, 1].map(|end| (1.0 - share) * old[end] + share * seen[end]))
    }
}
