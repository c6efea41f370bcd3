//! The embedding table.

use demitasse_core::error::named;
use demitasse_core::{Context, DType, Result, Tensor, error};

use crate::Module;
use crate::init::{Init, parameter};

/// A table with a vector for each index.
///
/// ```
/// use demitasse::{Rng, nn::Embedding};
///
/// let ctx = demitasse::context();
/// let words = Embedding::new(ctx, 100, 8, &mut Rng::new(0))?;
/// assert_eq!(words.forward(&ctx.from_slice(&[7, 0, 99], [3])?)?.dims(), [3, 8]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct Embedding<'c> {
    /// `[count, width]`.
    pub weight: Tensor<'c>,
    padding_idx: Option<i32>,
    /// Whether the values are random ones of this layer's own.
    is_drawn: bool,
}

impl<'c> Embedding<'c> {
    /// A table of `count` vectors, drawn from the standard normal distribution.
    pub fn new(
        ctx: &'c Context<'c>,
        count: usize,
        width: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        named(&"Embedding::new", || {
            let values = match init.rng() {
                Some(rng) => ctx.randn([count, width], rng)?,
                None => ctx.zeros([count, width])?,
            };
            Ok(Self {
                is_drawn: values.is_allocated(),
                ..Self::from_tensor(parameter(values)?)
            })
        })
    }

    /// A layer over a table that exists. It is trained only if it requires a gradient.
    #[doc(alias = "from_pretrained")]
    pub fn from_tensor(weight: Tensor<'c>) -> Self {
        Self {
            weight,
            padding_idx: None,
            is_drawn: false,
        }
    }

    /// Keeps gradients from the vector of the index that pads sequences. In a table that
    /// [`new`](Self::new) drew, it also zeroes that vector.
    pub fn padding_idx(self, index: usize) -> Result<Self> {
        named(&"Embedding::padding_idx", || {
            let row = self.weight.select(0, index)?;
            let index = i32::try_from(index)
                .map_err(|_| error!(Overflow, "index {} does not fit i32", index))?;
            if self.is_drawn {
                row.detach()?.fill(0)?;
            }
            Ok(Self {
                padding_idx: Some(index),
                ..self
            })
        })
    }

    /// Adds an axis of `width` to `indexes`, which may have any integer dtype.
    pub fn forward(&self, indexes: &Tensor<'c>) -> Result<Tensor<'c>> {
        let vectors = self.weight.embedding(indexes)?;
        let Some(padding) = self.padding_idx else {
            return Ok(vectors);
        };
        named(&"embedding", || {
            let is_padding = indexes.cast(DType::I32)?.eq(padding)?.unsqueeze(-1)?;
            is_padding.where_cond(&vectors.detach()?, &vectors)
        })
    }
}
