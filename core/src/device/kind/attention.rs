//! The numbers of attention, for a device that [fuses](crate::Device::fuses) it. They are for
//! demitasse's own crates, and may change with any release.

#![allow(missing_docs)]

use crate::device::Params;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Causal {
    #[default]
    No,
    FromFirstKey,
    ToLastKey,
}

/// The options other than tensors.
#[derive(Clone, Copy, Debug)]
pub struct AttentionSettings {
    pub scale: f64,
    pub causal: Causal,
    pub true_hides: bool,
}

impl AttentionSettings {
    /// Under a causal mask, query `i` sees the keys up to `i + lead`.
    pub fn lead(&self, queries: usize, keys: usize) -> Option<isize> {
        match self.causal {
            Causal::No => None,
            Causal::FromFirstKey => Some(0),
            Causal::ToLastKey => Some(keys as isize - queries as isize),
        }
    }
}

/// What the tape keeps of a call beside its tensors.
#[derive(Clone, Copy, Debug)]
pub struct AttentionParams {
    pub settings: AttentionSettings,
    /// The inputs are the query, the key, the value if there is one, and the masks.
    pub has_value: bool,
    pub inputs: usize,
}

impl AttentionParams {
    pub(crate) fn params(self) -> Params {
        Params::NONE
            .with_float(0, self.settings.scale)
            .with_word(2, self.settings.causal as u32)
            .with_word(3, self.settings.true_hides.into())
            .with_word(4, self.has_value.into())
            .with_word(5, self.inputs as u32)
    }

    pub fn of(params: &Params) -> Self {
        Self {
            settings: AttentionSettings {
                scale: params.float(0),
                causal: match params.word(2) {
                    0 => Causal::No,
                    1 => Causal::FromFirstKey,
                    _ => Causal::ToLastKey,
                },
                true_hides: params.word(3) != 0,
            },
            has_value: params.word(4) != 0,
            inputs: params.word(5) as usize,
        }
    }
}
