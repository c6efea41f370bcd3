//! Emits a [`Program`] as `no_std` Rust with no interpreter, no heap and no tables, and runs that in an
//! emulator.
//!
//! ```no_run
//! use demitasse::compile::Program;
//! use demitasse::compile::emit::{Options, Target};
//! use demitasse::import::Model;
//!
//! let ctx = demitasse::context();
//! let model = Model::open(ctx, "keywords.tflite")?;
//! let x = ctx.zeros([1, 49, 10, 1])?;
//! let program = Program::capture(ctx, &model, &mut (), &[&x], |_, x| {
//!     model.run(&[&x[0]]).map_err(|it| it.into_core())
//! })?;
//!
//! let mut options = Options::new("keywords");
//! options.target = Target::CortexM4F;
//! program.emit(&options)?.write_module(std::env::var("OUT_DIR")?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod c;
mod emulate;
mod error;
mod interface;
mod long_tasks;
mod lower;
mod memory;
mod options;
mod package;
mod project;
mod routine;
mod rust;
mod saves;
mod steps;
mod support;
mod target;
mod text;
mod work;

use std::collections::HashSet;

pub use self::emulate::Emulation;
pub use self::error::Error;
use self::error::Result;
use self::interface::{Interface, Signature};
use self::memory::State;
pub use self::options::{Label, Options};
#[doc(hidden)]
pub use self::project::Language;
use self::routine::{Routine, weights_of_backward};
use self::saves::Save;
use self::steps::Library;
pub use self::target::Target;
use self::text::{filled, indented};
use crate::{Passes, Program};

/// A program as source text, ready to be written out or emulated.
pub struct Emitted {
    name: String,
    target: Target,
    interface: Interface,
    weight_bytes: usize,
    save_bytes: usize,
    /// The text of the interface, and the files that lie beside it.
    rust: String,
    parts: Vec<(String, Vec<u8>)>,
}

impl Program<'_> {
    /// The program as source text. Tensors that it never writes become constants, with the values that
    /// they have now, and those that it does write become its state.
    ///
    /// ```
    /// use demitasse::compile::{Program, emit::Options};
    ///
    /// let ctx = demitasse::context();
    /// let (weight, x) = (ctx.ones([2, 4])?, ctx.zeros([1, 4])?);
    /// let program = Program::record(ctx, &weight, &mut (), &[&x], |_, x| {
    ///     Ok([x[0].linear(&weight, None)?])
    /// })?;
    /// let emitted = program.emit(&Options::new("model"))?;
    /// assert_eq!((emitted.weight_bytes(), emitted.state_bytes()), (32, 0));
    /// # Ok::<(), demitasse::compile::emit::Error>(())
    /// ```
    pub fn emit(&self, options: &Options<'_>) -> Result<Emitted> {
        Emitted::new(self, None, options)
    }

    /// As [`emit`](Self::emit), with `step` beside it as the function `train`. The two share their
    /// state, work memory, weights and equal functions, so this program uses what `step` has learned.
    ///
    /// Both come from [`record`](Self::record), and get the passes for firmware here. The step
    /// recomputes values if it must to fit [`Options::ram`]. Its inputs are borrowed: first those that
    /// this program takes, and then its targets. Its first output is the loss.
    pub fn emit_with_training(mut self, mut step: Self, options: &Options<'_>) -> Result<Emitted> {
        self.share_state_of(&step)?;
        step.share_state_of(&self)?;
        step.discard_gradients();
        self.optimize(Passes::for_firmware())?;
        let mut least = usize::MAX;
        let first = step.first_variant(|step| match Emitted::new(&self, Some(step), options) {
            Err(Error::TooLarge { needed, .. }) => {
                least = least.min(needed);
                None
            }
            outcome => Some(outcome),
        })?;
        first.unwrap_or(Err(Error::TooLarge {
            memory: "RAM",
            needed: least,
            available: options.ram.unwrap_or_default(),
        }))
    }

    /// Keeps the passes from taking for frozen what `other` writes.
    fn share_state_of(&mut self, other: &Self) -> Result {
        if !self.code().setup.is_empty() {
            let advice = "passes have frozen weights that training may change: use Program::record";
            return Err(Error::Argument(advice.into()));
        }
        let written = other.code().written();
        let changing = other.regions().filter(|(buffer, _)| written[buffer.0]);
        let changing: HashSet<_> = changing.map(|(_, region)| region).collect();
        let shared = self.regions().filter(|it| changing.contains(&it.1));
        let shared = Vec::from_iter(shared.map(|(buffer, _)| buffer));
        Ok(self.rewrite(|code, _| {
            code.shared = shared;
            Ok(())
        })?)
    }
}

impl Emitted {
    fn new<'c>(
        program: &Program<'c>,
        step: Option<&Program<'c>>,
        options: &Options<'_>,
    ) -> Result<Self> {
        options.check(program.code())?;
        let (mut state, target) = (State::default(), options.target);
        let unpacked = &weights_of_backward(step.unwrap_or(program))?;
        let mut run = Routine::plan(
            "run",
            program,
            &mut state,
            target,
            unpacked,
            &options.borrowed,
        )?;
        let train = step.map(|step| {
            let inputs = Vec::from_iter(0..step.code().inputs.len());
            Routine::plan("train", step, &mut state, target, unpacked, &inputs)
        });
        let mut train = train.transpose()?;
        let work_bytes = (run.work.bytes).max(train.as_ref().map_or(0, |it| it.work.bytes));
        let needed = work_bytes + state.initial.len();
        if let Some(available) = options.ram.filter(|&ram| ram < needed) {
            return Err(Error::TooLarge {
                memory: "RAM",
                needed,
                available,
            });
        }

        let (mut library, mut routines) = (Library::default(), String::new());
        let mut write = |routine: &mut Routine, beside: Option<&Signature>| {
            let (arms, pieces) = routine.write(&mut library);
            let signature = Signature::new(routine, pieces, &state, options, beside);
            routines += &signature.dispatcher(&arms);
            signature
        };
        let signature = write(&mut run, None);
        let interface = Interface {
            train: train.as_mut().map(|it| write(it, Some(&signature))),
            run: signature,
            history: train.map_or(Vec::new(), |_| run.written_state()),
            state,
            work_bytes,
            prediction_bytes: run.work.bytes,
            has_self_test: options.known_answer.is_some(),
            has_nor_flash: options.embedded_storage,
        };

        let weights = library.weights.bytes;
        let section =
            (options.section.as_ref()).map(|name| format!("#[unsafe(link_section = {name:?})]\n"));
        let steps = routines + &indented(&library.functions);
        let values = [
            ("section", section.as_deref().unwrap_or_default()),
            ("weight_bytes", &weights.len().to_string()),
            ("steps", steps.trim_end()),
        ];
        let (mut rust, first_state) = interface.rust();
        let (weight_bytes, mut save_bytes) = (weights.len(), 0);
        let text = filled(include_str!("templates/steps.rs.in"), &values);
        let mut parts = vec![("steps.rs".into(), text.into())];
        if interface.run.has_state {
            let writer = step.unwrap_or(program);
            let save = Save::of(&interface, writer)?;
            let identity = match &options.identity {
                Some(text) => save.identity_of_model(text, writer)?,
                None => save.identity_of_code(&interface, [steps.as_bytes(), &weights]),
            };
            save_bytes = save.bytes();
            parts.extend(save.files(&interface, identity));
            parts.push(("state.bin".into(), first_state));
        }
        parts.push(("weights.bin".into(), weights));
        if let Some(answer) = &options.known_answer {
            let (function, bytes) = interface.self_test(answer)?;
            rust += &function;
            parts.push(("known.bin".into(), bytes));
        }
        Ok(Self {
            name: options.name.clone(),
            target,
            interface,
            weight_bytes,
            save_bytes,
            rust,
            parts,
        })
    }

    /// The size of the work memory, with the outputs and the inputs that are not borrowed.
    pub fn work_bytes(&self) -> usize {
        self.interface.work_bytes
    }

    /// The size of what lasts from one run to the next.
    pub fn state_bytes(&self) -> usize {
        self.interface.state.initial.len()
    }

    /// How much of the work memory and the state is there only for the training step.
    pub fn training_bytes(&self) -> usize {
        let Interface {
            train,
            history,
            prediction_bytes,
            ..
        } = &self.interface;
        let kept: usize = history.iter().map(|it| it.len()).sum();
        train.as_ref().map_or(0, |_| {
            self.work_bytes() + self.state_bytes() - prediction_bytes - kept
        })
    }

    /// The size of the weights and the other constants.
    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    /// The size of the state as it is saved to flash, with the names of its tensors.
    pub fn save_bytes(&self) -> usize {
        self.save_bytes
    }

    /// How many pieces a run can be made in.
    pub fn pieces(&self) -> usize {
        self.interface.run.pieces
    }

    /// The declaration in Rust of the function `train`, if there is one, for the command to print.
    #[doc(hidden)]
    pub fn train_declaration(&self) -> Option<String> {
        let train = self.interface.train.as_ref()?;
        Some(format!("train({})", train.rust_parameters()))
    }
}

impl std::fmt::Debug for Emitted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Emitted")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
