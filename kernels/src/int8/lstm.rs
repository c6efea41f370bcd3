//! The elementwise work of an LSTM with int8 inputs and a 16-bit cell state.
//!
//! The input of a gate has 12 bits after the point, and its output 15. These 16-bit numbers are kept
//! in `i32`, as the sums that they come from are.

use super::{Multiplier, Quantization};
use crate::SizeError;
use crate::sizes::check_len;

/// The logistic function at `i / 24`, times 2¹⁶. These are TFLite Micro's values: they are not the
/// nearest, but lie so that the lines between them stay close to the curve.
pub const LOGISTIC_TABLE: [u16; 256] = [
    32768, 33451, 34133, 34813, 35493, 36169, 36843, 37513, 38180, 38841, 39498, 40149, 40794,
    41432, 42064, 42688, 43304, 43912, 44511, 45102, 45683, 46255, 46817, 47369, 47911, 48443,
    48964, 49475, 49975, 50464, 50942, 51409, 51865, 52311, 52745, 53169, 53581, 53983, 54374,
    54755, 55125, 55485, 55834, 56174, 56503, 56823, 57133, 57433, 57724, 58007, 58280, 58544,
    58800, 59048, 59288, 59519, 59743, 59959, 60168, 60370, 60565, 60753, 60935, 61110, 61279,
    61441, 61599, 61750, 61896, 62036, 62172, 62302, 62428, 62549, 62666, 62778, 62886, 62990,
    63090, 63186, 63279, 63368, 63454, 63536, 63615, 63691, 63765, 63835, 63903, 63968, 64030,
    64090, 64148, 64204, 64257, 64308, 64357, 64405, 64450, 64494, 64536, 64576, 64614, 64652,
    64687, 64721, 64754, 64786, 64816, 64845, 64873, 64900, 64926, 64950, 64974, 64997, 65019,
    65039, 65060, 65079, 65097, 65115, 65132, 65149, 65164, 65179, 65194, 65208, 65221, 65234,
    65246, 65258, 65269, 65280, 65291, 65301, 65310, 65319, 65328, 65337, 65345, 65352, 65360,
    65367, 65374, 65381, 65387, 65393, 65399, 65404, 65410, 65415, 65420, 65425, 65429, 65433,
    65438, 65442, 65445, 65449, 65453, 65456, 65459, 65462, 65465, 65468, 65471, 65474, 65476,
    65479, 65481, 65483, 65485, 65488, 65489, 65491, 65493, 65495, 65497, 65498, 65500, 65501,
    65503, 65504, 65505, 65507, 65508, 65509, 65510, 65511, 65512, 65513, 65514, 65515, 65516,
    65517, 65517, 65518, 65519, 65520, 65520, 65521, 65522, 65522, 65523, 65523, 65524, 65524,
    65525, 65525, 65526, 65526, 65526, 65527, 65527, 65528, 65528, 65528, 65529, 65529, 65529,
    65529, 65530, 65530, 65530, 65530, 65531, 65531, 65531, 65531, 65531, 65532, 65532, 65532,
    65532, 65532, 65532, 65533, 65533, 65533, 65533, 65533, 65533, 65533, 65533, 65534, 65534,
    65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65535,
];

fn saturate(value: i32) -> i32 {
    value.clamp(i16::MIN.into(), i16::MAX.into())
}

/// The table at `place / 2^bits`, times `2^bits`. `None` from its last entry on.
fn interpolate(place: i32, bits: u32) -> Option<i32> {
    let place = place.unsigned_abs();
    let &[low, high, ..] = LOGISTIC_TABLE.get((place >> bits) as usize..)? else {
        return None;
    };
    let fraction = (place % (1 << bits)) as i32;
    Some((i32::from(low) << bits) + fraction * i32::from(high - low))
}

fn logistic(x: i32) -> i32 {
    let of_magnitude = interpolate(3 * saturate(x), 9).unwrap_or(0x7fff << 10);
    let rounded = (of_magnitude + (1 << 9)) >> 10;
    if x < 0 { (1 << 15) - rounded } else { rounded }
}

/// `x` is `2^power` times its integer.
fn tanh(x: i32, power: i32) -> i32 {
    let place = match 12 + power {
        up @ 0.. => (3 * saturate(x)) << up,
        down => (3 * saturate(x) + (1 << (-down - 1))) >> -down,
    };
    let logistic = interpolate(place, 8).unwrap_or(0xffff << 8);
    let rounded = (logistic - (1 << 23) + (1 << 7)) >> 8;
    if place < 0 { -rounded } else { rounded }
}

/// Scales `sums` plus `bias` to a gate's input, and adds them to `gate`. A gate gets one call for the
/// layer's input and one for its hidden state. The bias repeats for each row.
pub fn add_to_gate(
    multiplier: Multiplier,
    sums: &[i32],
    bias: Option<&[i32]>,
    gate: &mut [i32],
) -> Result<(), SizeError> {
    check_len(gate.len(), &[sums.len()], SizeError::Output)?;
    let bias = bias.unwrap_or(&[0]);
    if bias.is_empty() || !sums.len().is_multiple_of(bias.len()) {
        return Err(SizeError::Bias);
    }
    for ((total, sum), &bias) in gate.iter_mut().zip(sums).zip(bias.iter().cycle()) {
        let part = saturate(multiplier.apply(sum.wrapping_add(bias)));
        *total = saturate(total.saturating_add(part));
    }
    Ok(())
}

/// How an LSTM's gates change its state.
#[derive(Clone, Copy, Debug)]
pub struct LstmCell {
    power: i32,
    limits: [i32; 2],
    hidden: Quantization,
    to_hidden: Multiplier,
}

impl LstmCell {
    /// The cell state's scale is `2^power`, and it is clipped to `±clip` levels if that is given.
    /// `None` unless `power` is from -30 to 0, or if the hidden state's scale is too fine.
    pub const fn new(power: i32, clip: Option<u16>, hidden: Quantization) -> Option<Self> {
        let limits = match clip {
            Some(clip @ ..0x8000) => [-(clip as i32), clip as i32],
            Some(_) => [-0x7fff, 0x7fff],
            None => [-0x8000, 0x7fff],
        };
        match Multiplier::new(1.0 / (1 << 30) as f64 / hidden.scale as f64) {
            Some(to_hidden) if -30 <= power && power <= 0 => Some(Self {
                power,
                limits,
                hidden,
                to_hidden,
            }),
            _ => None,
        }
    }

    /// The least and the greatest level of the cell state.
    #[doc(hidden)]
    pub const fn limits(&self) -> [i32; 2] {
        self.limits
    }

    /// From the old cell state times a gate to the cell state, from a product of two gates to the
    /// cell state, and from such a product to the hidden state.
    #[doc(hidden)]
    pub const fn multipliers(&self) -> [Multiplier; 3] {
        let (half, power) = (1 << 30, self.power);
        [
            Multiplier::from_words([half, -14]),
            Multiplier::from_words([half, -29 - power]),
            self.to_hidden,
        ]
    }

    /// Updates `cell` from the inputs of the input, forget and cell gates.
    pub fn update_cell(&self, gates: [&[i32]; 3], cell: &mut [i32]) -> Result<(), SizeError> {
        for gate in gates {
            check_len(gate.len(), &[cell.len()], SizeError::Input)?;
        }
        let ([input, forget, candidate], [of_old, of_new, _]) = (gates, self.multipliers());
        for (cell, ((&i, &f), &g)) in cell.iter_mut().zip(input.iter().zip(forget).zip(candidate)) {
            let kept = saturate(of_old.apply(logistic(f) * saturate(*cell)));
            let added = saturate(of_new.apply(logistic(i) * tanh(g, -12)));
            *cell = (kept + added).max(self.limits[0]).min(self.limits[1]);
        }
        Ok(())
    }

    /// The hidden state, from the input of the output gate and the updated cell state.
    pub fn hidden(&self, gate: &[i32], cell: &[i32], hidden: &mut [i8]) -> Result<(), SizeError> {
        check_len(gate.len(), &[cell.len()], SizeError::Input)?;
        check_len(hidden.len(), &[cell.len()], SizeError::Output)?;
        for (level, (&gate, &cell)) in hidden.iter_mut().zip(gate.iter().zip(cell)) {
            let product = logistic(gate) * tanh(cell, self.power);
            *level = self.hidden.level_at(self.to_hidden.apply(product));
        }
        Ok(())
    }
}
