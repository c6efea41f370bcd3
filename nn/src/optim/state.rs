//! An optimiser's state: flat tensors, of which each parameter has a stretch.

use demitasse_core::{DType, Result, Tensor, error};

use super::parameters::Parameters;
use crate::module::write_through;
use crate::{Module, Name, Visitor, VisitorMut};

/// Where a parameter's state lies.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    /// How many parameters come before it.
    pub index: usize,
    /// How many elements they have.
    offset: usize,
}

impl Slot {
    /// The parameter's stretch of a flat tensor, with its dims.
    pub fn view<'c>(self, flat: &Tensor<'c>, parameter: &Tensor<'c>) -> Result<Tensor<'c>> {
        flat.narrow(0, self.offset, parameter.numel())?
            .view(parameter.dims())
    }
}

/// Memory for a working copy of one parameter or gradient at a time, in the dtype of the state.
pub(super) struct Scratch<'c>(Option<Tensor<'c>>);

impl<'c> Scratch<'c> {
    /// The place for the copy. Like every view, it is made in each pass of a step.
    pub fn copy_for(&self, parameter: &Tensor<'c>) -> Result<WorkingCopy<'c>> {
        let view = |flat| Slot::default().view(flat, parameter);
        self.0.as_ref().map(view).transpose().map(WorkingCopy)
    }
}

/// Stands in for a tensor during an update. Without scratch, the tensor itself is used.
pub(super) struct WorkingCopy<'c>(Option<Tensor<'c>>);

impl<'c> WorkingCopy<'c> {
    /// Gives the tensor to compute with.
    pub fn load<'a>(&'a self, original: &'a Tensor<'c>) -> Result<&'a Tensor<'c>> {
        match &self.0 {
            Some(copy) if original.dtype().is_half() => copy.assign_cast(original).map(|()| copy),
            Some(copy) => copy.assign(original).map(|()| copy),
            None => Ok(original),
        }
    }

    /// Rounds the copy of a 16-bit tensor back into it.
    pub fn store(&self, original: &Tensor<'c>) -> Result {
        match &self.0 {
            Some(copy) if original.dtype().is_half() => original.assign_cast(copy),
            _ => Ok(()),
        }
    }
}

type SlotVisitor<'v, 'c> = dyn FnMut(&Name<'_>, &Tensor<'c>, Slot) -> Result + 'v;

/// Which parameters have state, in a few words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    /// If not, frozen parameters have no slots.
    covers_frozen: bool,
    /// The parameters'. That of the state is its wide one.
    dtype: DType,
    end: Slot,
    /// The most elements in one parameter.
    largest: usize,
    /// A hash of the places and dims of those that have.
    fingerprint: u32,
}

impl Layout {
    /// Gives the layout of a model, and a flat tensor of lazy zeros for it.
    pub fn new<'c>(model: &Parameters<'_, 'c>) -> Result<(Self, Tensor<'c>)> {
        let (mut first, mut any_frozen) = (None, false);
        model.each(&mut |_, parameter| {
            any_frozen |= !parameter.requires_grad();
            if first.is_none() && parameter.requires_grad() {
                first = Some(parameter.clone());
            }
            Ok(())
        })?;
        let Some(first) = first else {
            return Err(error!(
                NotTracked,
                "no parameter requires a gradient: use unfreeze"
            ));
        };
        let (ctx, dtype) = (first.context(), first.dtype());
        let layout = Self::measure(model, !any_frozen, dtype, &mut |_, parameter, _| {
            check_alike(parameter, dtype, &first)
        })?;
        let zeros = || ctx.zeros([layout.end.offset]);
        Ok((
            layout,
            ctx.with_defaults((dtype.wide(), first.device()), zeros)?,
        ))
    }

    /// Lazy zeros with a count for each slot.
    pub fn new_counts<'c>(&self, flat: &Tensor<'c>) -> Result<Tensor<'c>> {
        let ctx = flat.context();
        ctx.with_defaults((DType::I32, flat.device()), || ctx.zeros([self.end.index]))
    }

    /// Whether the parameters are narrower than their state.
    pub fn is_half(&self) -> bool {
        self.dtype.is_half()
    }

    /// If it is needed, writable memory like `flat` that is long enough for any one parameter.
    pub fn new_scratch<'c>(&self, flat: &Tensor<'c>, is_needed: bool) -> Result<Scratch<'c>> {
        let scratch = is_needed
            .then(|| flat.new_zeros([self.largest]))
            .transpose()?;
        scratch.iter().try_for_each(Tensor::prepare_write)?;
        Ok(Scratch(scratch))
    }

    /// Checks that `model` is like the one that this layout and `flat` were made for.
    pub fn check<'c>(&self, model: &Parameters<'_, 'c>, flat: &Tensor<'c>) -> Result {
        let found = Self::measure(
            model,
            self.covers_frozen,
            self.dtype,
            &mut |_, parameter, _| check_alike(parameter, self.dtype, flat),
        )?;
        if found == *self {
            return Ok(());
        }
        Err(error!(
            Shape,
            "made for {} parameters of {} elements, but given {} others of {}: \
             make a new optimiser for another model, or after changing what is frozen",
            self.end.index,
            self.end.offset,
            found.end.index,
            found.end.offset
        ))
    }

    /// Visits the parameters that have slots, in a model that passed [`check`](Self::check).
    pub fn each<'c>(
        &self,
        model: &Parameters<'_, 'c>,
        visitor: &mut SlotVisitor<'_, 'c>,
    ) -> Result {
        Self::measure(model, self.covers_frozen, self.dtype, visitor).map(drop)
    }

    fn measure<'c>(
        model: &Parameters<'_, 'c>,
        covers_frozen: bool,
        dtype: DType,
        visitor: &mut SlotVisitor<'_, 'c>,
    ) -> Result<Self> {
        let (mut end, mut place, mut fingerprint) = (Slot::default(), 0, 0u64);
        let mut largest = 0;
        model.each(&mut |name, parameter| {
            place += 1;
            if !covers_frozen && !parameter.requires_grad() {
                return Ok(());
            }
            visitor(name, parameter, end)?;
            largest = parameter.numel().max(largest);
            end.index += 1;
            end.offset = end.offset.saturating_add(parameter.numel());
            for &word in [place, parameter.rank()].iter().chain(parameter.dims()) {
                let mixed = (fingerprint ^ word as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
                fingerprint = mixed.rotate_left(29);
            }
            Ok(())
        })?;
        Ok(Self {
            covers_frozen,
            dtype,
            end,
            largest,
            fingerprint: (fingerprint ^ fingerprint >> 32) as u32,
        })
    }
}

fn check_alike<'c>(parameter: &Tensor<'c>, dtype: DType, model: &Tensor<'c>) -> Result {
    if !core::ptr::eq(parameter.context(), model.context()) {
        Err(error!(
            ForeignContext,
            "parameters in two contexts need an optimiser for each"
        ))
    } else if parameter.dtype() != dtype {
        Err(error!(
            DType,
            "parameters of {} and {} need an optimiser for each",
            dtype,
            parameter.dtype()
        ))
    } else if parameter.device() != model.device() {
        Err(error!(
            Device,
            "parameters on devices {} and {} need an optimiser for each",
            model.device().index(),
            parameter.device().index()
        ))
    } else {
        Ok(())
    }
}

/// What [`Optimizer::state`](super::Optimizer::state) gives.
pub(super) struct State<'a, 'c, M: ?Sized, const N: usize> {
    pub model: &'a M,
    pub layout: Layout,
    pub steps: Option<&'a Tensor<'c>>,
    pub flats: [(&'static str, &'a Tensor<'c>); N],
}

impl<'c, M: Module<'c> + ?Sized, const N: usize> Module<'c> for State<'_, 'c, M, N> {
    fn walk(&self, root: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        let mut show = |name: &Name<'_>, parameter: &Tensor<'c>, slot: Slot| {
            name.under(root, &mut |name| {
                if let Some(steps) = self.steps {
                    visitor(&name.child("step").buffer(), &steps.select(0, slot.index)?)?;
                }
                self.flats.iter().try_for_each(|(field, flat)| {
                    visitor(&name.child(field).buffer(), &slot.view(flat, parameter)?)
                })
            })
        };
        Parameters::of(self.model, |model| self.layout.each(model, &mut show))
    }

    fn walk_mut(&mut self, root: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        self.walk(root, &mut |name, view| write_through(name, view, visitor))
    }

    fn set_training(&self, _: bool) {}
}
