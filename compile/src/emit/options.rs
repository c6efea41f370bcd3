//! What the user chooses about emitted code.

use demitasse_core::Tensor;

use super::Target;
use super::error::{Error, Result};
use crate::code::Code;

/// How a program is emitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options<'c> {
    /// The name of the crate or the module, and the prefix of its C functions: a lower-case letter,
    /// and then such letters, digits and underscores.
    pub name: String,
    /// The processor.
    pub target: Target,
    /// The places of the inputs that are borrowed read-only, from anywhere. The others lie in the work
    /// memory, where a run may overwrite them.
    pub borrowed: Vec<usize>,
    /// The link section of the weights.
    pub section: Option<String>,
    /// The most bytes that the work memory and the state may take together.
    pub ram: Option<usize>,
    /// Makes each `NorFlash` of `embedded-storage` a driver for the store. The emitted code then
    /// depends on that crate.
    pub embedded_storage: bool,
    /// Any text that tells what this model computes, such as a name and a version. With it, saved state
    /// is tied to that text and to the model's tensors, and loads into the same model when that is
    /// emitted for another target or budget, or by a later version of demitasse. Without it, saved state
    /// is tied to the emitted code itself.
    pub identity: Option<String>,
    /// The names of the first optimisers' learning rates, as arguments. Each is `rate` or ends with
    /// `_rate`. The others are `rate_0` and so on, by their places.
    pub rates: Vec<String>,
    /// What the interface says about the first inputs.
    pub inputs: Vec<Label>,
    /// What it says about the first outputs.
    pub outputs: Vec<Label>,
    /// Inputs, and the outputs that they give from the first state. They make a self-test.
    pub known_answer: Option<[Vec<Tensor<'c>>; 2]>,
}

/// What an input or an output means.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Label {
    /// Any text. It goes into comments only.
    pub name: String,
    /// The scale and the zero point, if the elements are levels.
    pub quantization: Option<(f32, i32)>,
}

impl Label {
    /// A label with these fields.
    pub fn new(name: impl Into<String>, quantization: Option<(f32, i32)>) -> Self {
        Self {
            name: name.into(),
            quantization,
        }
    }
}

/// Names that a crate, or a path to it, cannot have, those whose header would hide one of C's, and those
/// that the code around it uses.
const RESERVED: &str = "abstract alloc as async await become box break const continue core crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override priv pub \
    ref return self static std struct super test trait true try type typeof unsafe unsized use virtual \
    where while yield \
    assert complex ctype errno features fenv float inttypes limits locale math setjmp signal stdalign \
    stdarg stdatomic stdbool stddef stdint stdio stdlib string strings threads time unistd wchar \
    cortex_m_rt demitasse_kernels embedded_storage file_flash semihosting";

impl Options<'_> {
    /// Portable code with this name, whose inputs lie in its work memory.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            target: Target::Portable,
            borrowed: Vec::new(),
            section: None,
            ram: None,
            embedded_storage: false,
            identity: None,
            rates: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            known_answer: None,
        }
    }

    /// A [`name`](Self::name) that is like `text`, such as the stem of a model's file.
    #[doc(hidden)]
    pub fn name_like(text: &str) -> String {
        let name = text
            .to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if is_name(&name) {
            name
        } else {
            format!("model_{name}")
        }
    }

    pub(super) fn check(&self, code: &Code) -> Result {
        let is_section = |name: &String| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._$,-".contains(c))
        };
        let is_rate = |(place, name): (usize, &String)| {
            let is_new = !self.rates[..place].contains(name);
            is_new && is_name(name) && name.rsplit('_').next() == Some("rate")
        };
        let labels = self.inputs.iter().chain(&self.outputs);
        let mut scales = labels.filter_map(|label| Some(label.quantization?.0));
        let complaint = if !is_name(&self.name) {
            format!(
                "{:?} is no name for a crate: use a lower-case letter, then such letters, digits and _, and no keyword, header of C or crate that firmware needs",
                self.name
            )
        } else if let Some(section) = self.section.as_ref().filter(|it| !is_section(it)) {
            format!("{section:?} is no name for a link section")
        } else if let Some(place) = self
            .borrowed
            .iter()
            .find(|&&place| place >= code.inputs.len())
        {
            format!(
                "input {place} cannot be borrowed: there are {} inputs",
                code.inputs.len()
            )
        } else if !self.rates.iter().enumerate().all(is_rate) {
            format!(
                "{:?} are not distinct names that end with the word rate",
                self.rates
            )
        } else if let Some(scale) = scales.find(|it| !it.is_finite()) {
            format!("the scale of a label must be finite, not {scale}")
        } else if cfg!(target_endian = "big") {
            "code is emitted only on little-endian machines".into()
        } else {
            return Ok(());
        };
        Err(Error::Argument(complaint))
    }
}

pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
        && !RESERVED.split(' ').any(|word| word == name)
}
