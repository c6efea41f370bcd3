//! Keeps the tasks between layers on levels: copies, sums, activations, means and pools.

use demitasse_core::device::{Kind, Map, Window};
use demitasse_core::pattern::MAX_AXES;
use demitasse_core::quantized::QuantizedTensor;
use demitasse_core::{PoolOptions, Result, Tensor};

use super::convert::{Converter, Twin, limits, with_axes};
use super::ranges::End;
use crate::code::Task;

impl<'c> Converter<'_, 'c> {
    /// A task that is no layer works on levels if its inputs have them.
    pub fn follower(&mut self, task: &Task) -> Option<Result> {
        let padded = |view| with_axes(view, &[0, 1, 2, 3, 4, 5]);
        let (x, output) = (self.twin(&padded(&task.inputs[0])?), padded(&task.output)?);
        let levels =
            |tensor: &Tensor<'c>, of: Twin| QuantizedTensor::new(tensor.clone(), of.quantization);
        match (task.kind(), task.inputs.len()) {
            (Kind::Copy, _) => {
                let x = x.filter(|x| x.floats.pattern.same_dims(&output.pattern))?;
                Some(self.keep(Twin {
                    floats: output,
                    ..x
                }))
            }
            (Kind::Map(Map::Add), 2) => {
                // In the order of the first input's levels, so that those are not copied.
                let (x, mut axes) = (x?, [0, 1, 2, 3, 4, 5]);
                axes.sort_by_key(|&axis| {
                    std::cmp::Reverse(x.levels.pattern.padded_strides()[axis].abs())
                });
                let [x, y] = [0, 1].map(|it| self.twin(&with_axes(&task.inputs[it], &axes)?));
                let (x, y, to) = (
                    x?,
                    y?,
                    self.destination(&with_axes(&task.output, &axes)?, None)?,
                );
                let sum = to.twin.quantization;
                Some(self.add(&[x.levels, y.levels], to, |it| {
                    levels(&it[0], x)?.add(&levels(&it[1], y)?, sum)
                }))
            }
            // A positive factor, such as that of a mean, changes only the scale.
            (Kind::Map(member @ (Map::Mul | Map::Div)), 1) => {
                let mut x = x.filter(|x| x.floats.pattern.same_dims(&output.pattern))?;
                let number = task.params.scalar::<f32>(0);
                x.quantization.scale *= if member == Map::Mul {
                    number
                } else {
                    1.0 / number
                };
                let is_usable = number > 0.0 && x.quantization.scale.is_normal();
                is_usable.then(|| {
                    self.keep(Twin {
                        floats: output,
                        ..x
                    })
                })
            }
            (Kind::Map(_), 1) => {
                let (x, [least, most]) = (
                    x.filter(|x| x.floats.pattern.same_dims(&output.pattern))?,
                    limits(task)?,
                );
                let clipped = self.covering(self.place, End::Output)?.clamp(least, most);
                let to = self.destination(&output, Some(clipped))?;
                Some(self.add(&[x.levels], to, |it| levels(&it[0], x)?.requantize(clipped)))
            }
            (Kind::AddTo, 1) => {
                let (x, factor) = (x?, task.params.scalar::<f32>(0));
                let (from, kept) = (x.floats.pattern.padded_dims(), output.pattern.padded_dims());
                let summed = Vec::from_iter(
                    (0..MAX_AXES)
                        .filter(|&it| from[it] != kept[it])
                        .map(|it| it as isize),
                );
                let is_sum = !summed.is_empty()
                    && summed.iter().all(|&it| kept[it as usize] == 1)
                    && factor > 0.0;
                let to = self.destination(is_sum.then_some(&output)?, None)?;
                let mut of_sum = to.twin.quantization;
                of_sum.scale /= factor;
                Some(self.add(&[x.levels], to, |it| {
                    levels(&it[0], x)?.sum(&summed, true, of_sum)
                }))
            }
            (Kind::Window(member) | Kind::PaddedWindow(member), _) => {
                let (geometry, padding, views) = self.windows(task)?;
                let x = self.twin(&views[0])?;
                let to = self.destination(&views[1], Some(x.quantization))?;
                let options = PoolOptions::new(geometry.kernel)
                    .stride(geometry.stride)
                    .dilation(geometry.dilation)
                    .pad(padding);
                Some(self.add(&[x.levels], to, |it| match member {
                    Window::MaxPool => levels(&it[0], x)?.max_pool2d(options),
                    _ => levels(&it[0], x)?.avg_pool2d(options),
                }))
            }
            _ => None,
        }
    }
}
