//! The passes, each of which turns a program into one that gives the same results for less.

// What the passes share.
mod edit;
mod scratch;

mod batches;
mod bits;
mod channels_last;
mod constants;
mod copies;
mod dead_work;
mod early_updates;
mod fusion;
mod idioms;
mod in_place;
mod narrow_weights;
mod norms;
mod packing;
mod recompute;
mod repeats;
mod scalings;
mod strips;

use demitasse_core::capture::Launcher;
use demitasse_core::error::named;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Result, error};

use crate::Program;
use crate::code::Code;
use crate::layout::Layout;
use scratch::ScratchSizes;

/// One way to improve a [`Program`]. None changes an integer result, or a float by more than rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// Drops work whose result nothing reads. Checks stay, and so do kernels of your own.
    DeadWork,
    /// Drops copies.
    Copies,
    /// Has backward read an int8 layer's weights where they lie, and not as a copy in f32. Host only.
    NarrowWeights,
    /// Does once what depends only on constants and frozen weights.
    Constants,
    /// Folds a frozen batch norm into the frozen layer before it. It needs [`Constants`](Self::Constants).
    Norms,
    /// Runs as one task a layer norm, a GELU, a SiLU or a scaled product that is spelt as several.
    Idioms,
    /// Merges the small products of a loop over time into large ones, for a little memory.
    Batches,
    /// Lays a weight out as the device reads it, if it is frozen or many products read it, and the values
    /// around frozen convolutions with their channels last. Host only.
    Packing,
    /// Updates each weight as soon as its gradient is there, which saves the memory of the gradients.
    /// An update still waits for any check before it, and for clipping by the global norm.
    EarlyUpdates,
    /// Keeps one bit of an f32 value whose sign or clipping is all that backward needs. Host only.
    Bits,
    /// Joins a bias, an activation, a residual or an update to the task that makes its input.
    Fusion,
    /// Writes a result over an input that nothing needs afterwards.
    InPlace,
    /// Runs a large chain of elementwise tasks a cache's worth at a time. Host only.
    Strips,
}

impl Pass {
    /// Every pass.
    pub const ALL: &'static [Self] = {
        use Pass::*;
        &[
            DeadWork,
            Copies,
            NarrowWeights,
            Constants,
            Norms,
            Idioms,
            Batches,
            Packing,
            EarlyUpdates,
            Bits,
            Fusion,
            InPlace,
            Strips,
        ]
    };
}

/// What [`Program::optimize`] does.
///
/// ```
/// use demitasse::compile::{Pass, Passes};
///
/// let frugal = Passes::new().with(Pass::EarlyUpdates).with(Pass::Bits).budget(64 << 10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Passes {
    /// A bit for each [`Pass`].
    chosen: u32,
    budget: Option<usize>,
    /// Firmware has little room for folded results, and nobody to write a tensor between replays.
    is_for_firmware: bool,
}

impl Passes {
    /// Those of [`Program::capture`]: all but [`Pass::NarrowWeights`], [`Pass::EarlyUpdates`] and
    /// [`Pass::Bits`].
    pub const fn new() -> Self {
        let all = Self {
            chosen: (1 << Pass::ALL.len()) - 1,
            ..Self::none()
        };
        all.without(Pass::NarrowWeights)
            .without(Pass::EarlyUpdates)
            .without(Pass::Bits)
    }

    /// No pass.
    pub const fn none() -> Self {
        Self {
            chosen: 0,
            budget: None,
            is_for_firmware: false,
        }
    }

    /// Those that save memory, and none that spends it on a host's speed. Early updates are still
    /// for you to ask for.
    pub const fn for_firmware() -> Self {
        let passes = Self {
            is_for_firmware: true,
            ..Self::new()
        };
        (passes
            .with(Pass::NarrowWeights)
            .with(Pass::Bits)
            .without(Pass::Idioms)
            .without(Pass::Batches)
            .without(Pass::Packing))
        .without(Pass::Strips)
    }

    /// Turns a pass on.
    pub const fn with(self, pass: Pass) -> Self {
        Self {
            chosen: self.chosen | 1 << pass as u32,
            ..self
        }
    }

    /// Turns a pass off.
    pub const fn without(self, pass: Pass) -> Self {
        Self {
            chosen: self.chosen & !(1 << pass as u32),
            ..self
        }
    }

    /// Recomputes values where that is needed to keep [`Program::work_bytes`] within `bytes`.
    #[doc(alias = "checkpoint", alias = "remat")]
    pub const fn budget(self, bytes: usize) -> Self {
        Self {
            budget: Some(bytes),
            ..self
        }
    }

    fn run(&self, code: &mut Code, pass: Pass) {
        let frozen = |code: &Code| constants::frozen(code, self.is_for_firmware);
        let allowance = if self.is_for_firmware {
            4 << 10
        } else {
            64 << 20
        };
        match pass {
            _ if self.without(pass) == *self => {}
            Pass::DeadWork => dead_work::drop_dead_work(code),
            Pass::Copies => copies::drop_copies(code),
            Pass::NarrowWeights => narrow_weights::keep_weights_narrow(code),
            Pass::Constants => {
                constants::fold_constants(code, &frozen(code), allowance);
                repeats::share_derived(code);
            }
            Pass::Norms => {
                norms::fold_norms(code, &frozen(code));
                repeats::share_derived(code);
            }
            Pass::Idioms => idioms::join_idioms(code),
            Pass::Batches => batches::merge_products(code),
            Pass::Packing => packing::pack_weights(code, &frozen(code)),
            Pass::EarlyUpdates => early_updates::update_early(code),
            Pass::Bits => bits::keep_bits(code),
            Pass::Fusion => {
                scalings::scale_products(code);
                fusion::fuse(code);
            }
            Pass::InPlace => in_place::work_in_place(code),
            Pass::Strips => strips::cut_into_strips(code),
        }
    }

    /// The passes that decide which values there are.
    fn simplify(&self, code: &Code) -> Code {
        use Pass::*;
        let mut code = code.clone();
        for pass in [
            DeadWork,
            Copies,
            NarrowWeights,
            Constants,
            Norms,
            Idioms,
            Batches,
            Packing,
            EarlyUpdates,
            Bits,
        ] {
            self.run(&mut code, pass);
        }
        constants::release_unread(&mut code);
        code
    }

    /// The passes that decide where the values lie. They come last, since a value that has been
    /// overwritten is of no use for recomputing.
    fn arrange(&self, mut code: Code, scratch: &mut ScratchSizes<'_>) -> Result<Code> {
        if let Some(packer) = scratch.packer() {
            channels_last::put_channels_last(&mut code, packer);
        }
        for pass in [Pass::Fusion, Pass::InPlace, Pass::Strips] {
            self.run(&mut code, pass);
        }
        scratch.update(&mut code).map(|()| code)
    }

    fn frugal(&self) -> Self {
        (self.without(Pass::Batches).without(Pass::Packing)).without(Pass::Strips)
    }

    /// The code simplified, and then with ever more values computed again. Each is yet to be arranged.
    fn variants(&self, code: &Code) -> impl Iterator<Item = Code> + use<> {
        let (frugal, plain) = (self.frugal(), self.frugal().simplify(code));
        let recomputed = Vec::from_iter(recompute::variants(&plain));
        [plain].into_iter().chain(recomputed).map(move |mut it| {
            frugal.run(&mut it, Pass::DeadWork);
            it
        })
    }

    fn apply(&self, code: &Code, scratch: &mut ScratchSizes<'_>) -> Result<Code> {
        let fastest = self.arrange(self.simplify(code), scratch)?;
        let Some(budget) = self.budget else {
            return Ok(fastest);
        };
        let mut least = Layout::of(&fastest).bytes;
        if least <= budget {
            return Ok(fastest);
        }
        for variant in self.variants(code) {
            let variant = self.frugal().arrange(variant, scratch)?;
            least = least.min(Layout::of(&variant).bytes);
            if least <= budget {
                return Ok(variant);
            }
        }
        Err(error!(
            OutOfMemory,
            "the work memory cannot fit in {} bytes: the least that would do is {}", budget, least
        ))
    }
}

impl Default for Passes {
    fn default() -> Self {
        Self::new()
    }
}

impl Program<'_> {
    /// Runs passes on a program from [`record`](Self::record). After an error it is as it was.
    ///
    /// A budget that cannot be met is an [`OutOfMemory`](demitasse_core::ErrorKind::OutOfMemory) error,
    /// which gives the least one that can.
    pub fn optimize(&mut self, mut passes: Passes) -> Result {
        named(&"optimize", || {
            self.rewrite(|code, tracer| {
                let launcher = Launcher::of(tracer.ctx, tracer.device)?;
                if launcher.device().address_space() != AddressSpace::Host {
                    passes = passes
                        .without(Pass::NarrowWeights)
                        .without(Pass::Packing)
                        .without(Pass::Bits)
                        .without(Pass::Strips);
                }
                *code = passes.apply(code, &mut ScratchSizes::new(launcher, code))?;
                Ok(())
            })
        })
    }

    /// Gives `accept` the program as the firmware's passes make it, and then with ever more values
    /// computed again, until it gives something. Emitted code has a layout of its own to judge by.
    pub(crate) fn first_variant<T>(
        &mut self,
        mut accept: impl FnMut(&Self) -> Option<T>,
    ) -> Result<Option<T>> {
        let passes = Passes::for_firmware();
        for variant in passes.variants(self.code()) {
            self.rewrite(|code, tracer| {
                let launcher = Launcher::of(tracer.ctx, tracer.device)?;
                *code = passes.arrange(variant, &mut ScratchSizes::new(launcher, code))?;
                Ok(())
            })?;
            if let Some(outcome) = accept(self) {
                return Ok(Some(outcome));
            }
        }
        Ok(None)
    }
}
