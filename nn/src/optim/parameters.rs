//! A model's distinct parameters, and changing all of them or none.

use core::cell::Cell;

use demitasse_core::capture::{self, Number};
use demitasse_core::pattern::Pattern;
use demitasse_core::platform::SMALL_CODE;
use demitasse_core::{Context, ErrorKind, Result, Tensor, TensorList, error};

use crate::module::walk_parameters;
use crate::{Module, Name, Visitor};

/// An error that says "the parameter", its name or else its dims, and `$text`.
macro_rules! parameter_error {
    ($kind:ident, $name:expr, $parameter:expr, $text:literal) => {
        $name.quoted(|start, end| match start {
            "" => error!(
                $kind,
                concat!("the parameter of {} ", $text),
                $parameter.dims()
            ),
            _ => error!($kind, concat!("the parameter {}{} ", $text), start, end),
        })
    };
}
pub(super) use parameter_error;

/// The parameters so far in a walk, if a list could be had.
type Seen<'c> = Option<TensorList<'c>>;

/// A model with its type erased.
pub(super) struct Parameters<'a, 'c> {
    walk: &'a dyn Fn(&mut Visitor<'_, 'c>) -> Result,
    /// Ties are looked for again only if there were some.
    may_have_ties: Cell<bool>,
}

impl<'c> Parameters<'_, 'c> {
    #[inline]
    pub fn of<R>(
        model: &(impl Module<'c> + ?Sized),
        f: impl FnOnce(&Parameters<'_, 'c>) -> R,
    ) -> R {
        f(&Parameters {
            walk: &|visitor| walk_parameters(model, visitor),
            may_have_ties: Cell::new(true),
        })
    }

    /// The parameters' context, if it is capturing a step.
    #[inline(always)]
    pub fn observed_context(&self) -> Option<&'c Context<'c>> {
        let mut observed = None;
        if capture::IS_BUILT {
            // The first parameter tells, and an error is what ends a walk.
            let _ = (self.walk)(&mut |_, parameter| {
                observed = Some(parameter.context()).filter(|ctx| ctx.is_observed());
                Err(error!(NotFound, ""))
            });
        }
        observed
    }

    /// An optimiser's learning rate, as a number that a replay reads again.
    #[inline(always)]
    pub fn rate(&self, lr: &f64) -> Number<'c> {
        Number::rate(self.observed_context(), lr)
    }

    /// Visits each parameter under its first name.
    pub fn each(&self, visitor: &mut Visitor<'_, 'c>) -> Result {
        // Firmware links not even the code that drops a list.
        match SMALL_CODE {
            true => self.each_with(None, visitor),
            false => self.each_with(Some(&mut None), visitor),
        }
    }

    fn each_with(&self, mut seen: Option<&mut Seen<'c>>, visitor: &mut Visitor<'_, 'c>) -> Result {
        let (mut place, mut has_ties) = (0, false);
        (self.walk)(&mut |name, parameter| {
            place += 1;
            if self.may_have_ties.get() && self.is_repeat(seen.as_deref_mut(), place, parameter)? {
                has_ties = true;
                return Ok(());
            }
            visitor(name, parameter)
        })?;
        self.may_have_ties.set(has_ties);
        Ok(())
    }

    /// Whether the parameter at `place`, counted from 1, came earlier too. `seen` lists the earlier
    /// ones of the first one's context, unless an outer walk has that context's list or flash is
    /// scarce. Without it, every pair is compared.
    #[inline(never)]
    fn is_repeat(
        &self,
        mut seen: Option<&mut Seen<'c>>,
        place: usize,
        parameter: &Tensor<'c>,
    ) -> Result<bool> {
        if !SMALL_CODE
            && place == 1
            && let Some(seen) = &mut seen
        {
            **seen = TensorList::new(parameter.context()).ok();
        }
        if !SMALL_CODE && let Some(Some(seen)) = seen {
            let overlapped = seen.find_overlap(parameter);
            if seen.push(parameter).is_ok() {
                match overlapped {
                    None => return Ok(false),
                    Some(other) if other.same_base(parameter) => {
                        return are_tied(&other, parameter);
                    }
                    // A detached alias is no tie, but may hide one.
                    Some(_) => {}
                }
            }
        }
        let (mut count, mut found) = (0, false);
        (self.walk)(&mut |_, other| {
            count += 1;
            if count < place && other.same_base(parameter) {
                found |= are_tied(other, parameter)?;
            }
            Ok(())
        })?;
        Ok(found)
    }
}

/// Whether two tensors of one base are the same parameter: a handle and its clone, or views of one
/// gapless block, such as a weight and its transpose.
#[inline(never)]
fn are_tied<'c>(a: &Tensor<'c>, b: &Tensor<'c>) -> Result<bool> {
    let (own, other) = (block(a.pattern()), block(b.pattern()));
    // Unlike `==`, this links no `memcmp`.
    let is_same = a.pattern().offset() == b.pattern().offset()
        && a.pattern().same_dims(b.pattern())
        && a.pattern().same_strides(b.pattern());
    if is_same || (own.is_some() && own == other) {
        Ok(true)
    } else if a.overlaps(b) {
        Err(error!(
            Argument,
            "parameters overlap in part: hold their base"
        ))
    } else {
        Ok(false)
    }
}

/// The first and last memory index of a pattern without gaps.
#[inline(never)]
fn block(pattern: &Pattern) -> Option<(usize, usize)> {
    let (first, last) = (pattern.min_index(), pattern.max_index());
    (last - first == pattern.numel() - 1).then_some((first, last))
}

/// What a pass over the parameters does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    /// Makes every check, allocation and view that the change needs, and changes no value.
    Prepare,
    Commit,
}

impl Pass {
    /// Runs passes so that the last, which alone changes values, cannot fail.
    ///
    /// Preparing keeps table cells for the saved values that it copies aside. So it runs twice: the
    /// second time keeps none, and shows that each parameter's views fit in what is left.
    #[inline]
    pub fn all_or_none(pass: impl FnMut(Self) -> Result) -> Result {
        [Self::Prepare, Self::Prepare, Self::Commit]
            .into_iter()
            .try_for_each(pass)
    }

    /// Prepares `parameter` to be updated, or calls `update` with its gradient and no recording.
    /// Tells whether it has a gradient: if not, nothing is done.
    pub fn update<'c>(
        self,
        name: &Name<'_>,
        parameter: &Tensor<'c>,
        update: impl FnOnce(&Tensor<'c>) -> Result,
    ) -> Result<bool> {
        let Some(gradient) = gradient_of(parameter)? else {
            return Ok(false);
        };
        match self {
            Self::Prepare => prepare(name, parameter, &gradient)?,
            Self::Commit => parameter.context().no_grad(|| update(&gradient))?,
        }
        Ok(true)
    }
}

fn prepare(name: &Name<'_>, parameter: &Tensor<'_>, gradient: &Tensor<'_>) -> Result {
    gradient.prepare_read()?;
    parameter
        .prepare_write()
        .map_err(|error| match error.kind() {
            ErrorKind::ReadOnly => parameter_error!(
                ReadOnly,
                name,
                parameter,
                "is read-only: freeze it, or replace it with a copy"
            ),
            _ => error,
        })
}

/// `None` for a parameter that is frozen, or that backward has not reached.
pub(super) fn gradient_of<'c>(parameter: &Tensor<'c>) -> Result<Option<Tensor<'c>>> {
    if parameter.requires_grad() && parameter.has_grad()? {
        parameter.grad().map(Some)
    } else {
        Ok(None)
    }
}
