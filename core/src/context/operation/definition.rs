//! The definition of an operation: a name, a kernel or a forward function, and a gradient rule.

use super::backprop::Rule;
use super::forward::Compose;
use crate::Result;
use crate::context::AUTOGRAD;
use crate::context::launch::{Kernel, Routine, UserKernel};
use crate::context::records::OUTPUT;
use crate::device::{Kind, Task};
use crate::meta::DType;

/// The most inputs that an operation takes.
pub const MAX_INPUTS: usize = 6;

/// The dtypes that an operation is defined for.
#[derive(Clone, Copy)]
pub(crate) enum Accepts {
    Any,
    /// All but bool.
    Numbers,
    Floats,
    /// Integers and bool.
    Bits,
}

impl Accepts {
    pub(super) fn allows(self, dtype: DType) -> bool {
        match self {
            Self::Any => true,
            Self::Numbers => dtype != DType::Bool,
            Self::Floats => dtype.is_float(),
            Self::Bits => !dtype.is_float(),
        }
    }
}

/// What the gradient rule reads when it works for one input. The tape keeps nothing else.
///
/// ```
/// use demitasse::Saves;
///
/// // For `a * b`, each input's gradient needs the other input.
/// const PRODUCT: &[Saves] = &[Saves::input(1), Saves::input(0)];
/// // For `a / b`, that of `b` needs `b` and the quotient.
/// const QUOTIENT: &[Saves] = &[Saves::input(1), Saves::input(1).and(Saves::OUTPUT)];
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saves(u8);

impl Saves {
    /// The output's gradient is enough.
    pub const NOTHING: Self = Self(0);
    /// The operation's result.
    pub const OUTPUT: Self = Self(1 << OUTPUT);
    /// This input's gradient is zero, so the rule is not run for it.
    pub const NO_GRADIENT: Self = Self(1 << MAX_INPUTS);

    /// The input at a place, counted from 0.
    pub const fn input(place: usize) -> Self {
        Self(if place < MAX_INPUTS { 1 << place } else { 0 })
    }

    /// Both.
    #[must_use]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) const fn has(self, slot: u8) -> bool {
        slot <= OUTPUT && self.0 >> slot & 1 != 0
    }
}

/// An operation, defined once in a `static`. Nothing lists them all, so a program links only those
/// that it calls and those that their rules reach.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::{Backprop, Inputs, Operation, Output, Result, Saves};
///
/// static CUBE: Operation = Operation::new("cube", cube).with_gradient(&[Saves::input(0)], slope);
///
/// fn cube(inputs: &Inputs, output: Output) -> Result {
///     for (y, x) in output.into_slice::<f32>()?.iter_mut().zip(inputs.get::<f32>(0)?.iter()) {
///         *y = x * x * x;
///     }
///     Ok(())
/// }
///
/// fn slope(step: &Backprop) -> Result {
///     let x = step.input(0)?;
///     let square = x.zeros_like()?;
///     square.add_product(&x, &x, 1.0, 0.0)?;
///     step.add_product(step.grad(), &square, 3.0)
/// }
///
/// let x = ctx.from_slice(&[2.0f32], [1])?.require_grad()?;
/// CUBE.call(&[&x]).output(x.dims())?.backward()?;
/// assert_eq!(x.grad()?.item::<f32>()?, 12.0);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub struct Operation {
    pub(crate) routine: Routine,
    /// A composite's forward function.
    pub(crate) forward: Option<Compose>,
    pub(crate) accepts: Accepts,
    /// Bit `i`: input `i` may be the very elements of the output.
    pub(crate) in_place: u8,
    /// Bit `i`: input `i` need not have the dtype of the others.
    pub(crate) own_dtype: u8,
    saves: &'static [Saves],
    pub(crate) rule: Option<Rule>,
    /// Whether `rule` runs once for all inputs, and not once for each.
    pub(crate) is_joint: bool,
    /// Whether the kernel is a user's, of which a captured program may assume nothing.
    #[cfg(feature = "capture")]
    pub(crate) is_users: bool,
}

impl Operation {
    /// Defines an operation of your own. Its kernel checks the dims and dtypes that it gets.
    ///
    /// Without [`with_gradient`](Self::with_gradient), backward through it is an error.
    pub const fn new(name: &'static str, kernel: UserKernel) -> Self {
        Self {
            #[cfg(feature = "capture")]
            is_users: true,
            ..Self::safe_builtin(name, kernel)
        }
    }

    /// One of ours, whose kernel is written as a user's is.
    pub(crate) const fn safe_builtin(name: &'static str, kernel: UserKernel) -> Self {
        Self::of(Routine {
            name,
            kind: Kind::Custom,
            kernel: Kernel::User(kernel),
        })
        .own_dtype(u8::MAX)
    }

    /// Defines an operation whose work other operations do, so that it runs on every device. Run it
    /// with [`Call::compose`](crate::Call::compose).
    ///
    /// With a gradient rule, `forward` is not recorded: the tape gets one entry, and keeps only
    /// what the rule reads. Without one, gradients flow through the operations of `forward`.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::{Operation, Saves};
    ///
    /// // Rounds, and passes the gradient straight through.
    /// static ROUND: Operation = Operation::composite("round", |forward| forward.input(0)?.round())
    ///     .with_gradient(&[Saves::NOTHING], |step| step.add(step.grad()));
    ///
    /// let x = ctx.from_slice(&[1.75f32], [])?.require_grad()?;
    /// let y = ROUND.call(&[&x]).compose()?;
    /// y.square()?.backward()?;
    /// assert_eq!((y.item::<f32>()?, x.grad()?.item::<f32>()?), (2.0, 4.0));
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "Function", alias = "custom_vjp")]
    pub const fn composite(name: &'static str, forward: Compose) -> Self {
        let routine = Routine {
            name,
            kind: Kind::Custom,
            kernel: Kernel::Composite,
        };
        Self {
            forward: Some(forward),
            ..Self::of(routine).own_dtype(u8::MAX)
        }
    }

    /// A built-in operation. Whoever calls it has checked the dims, and the dtypes of any inputs in
    /// `own_dtype`, against what `kind` documents: the kernel and the devices rely on them.
    pub(crate) const fn builtin(
        name: &'static str,
        kind: Kind,
        kernel: unsafe fn(&Task<'_>) -> Result,
    ) -> Self {
        Self::of(Routine {
            name,
            kind,
            kernel: Kernel::Builtin(kernel),
        })
    }

    pub(crate) const fn of(routine: Routine) -> Self {
        Self {
            routine,
            forward: None,
            accepts: Accepts::Any,
            in_place: 0,
            own_dtype: 0,
            saves: &[],
            rule: None,
            is_joint: false,
            #[cfg(feature = "capture")]
            is_users: false,
        }
    }

    #[cfg(feature = "quantized")]
    pub(crate) const fn of_kind(mut self, kind: Kind) -> Self {
        self.routine.kind = kind;
        self
    }

    pub(crate) const fn accepts(mut self, accepts: Accepts) -> Self {
        self.accepts = accepts;
        self
    }

    pub(crate) const fn in_place(mut self, inputs: u8) -> Self {
        self.in_place = inputs;
        self
    }

    pub(crate) const fn own_dtype(mut self, inputs: u8) -> Self {
        self.own_dtype = inputs;
        self
    }

    /// Adds the gradient rule, which runs once for each input that needs a gradient. `saves[i]` is
    /// what it reads for input `i`; the last entry also serves any later inputs.
    ///
    /// Without the feature `autograd` this does nothing, and the rule is not linked.
    #[must_use]
    pub const fn with_gradient(mut self, saves: &'static [Saves], rule: Rule) -> Self {
        if AUTOGRAD {
            (self.saves, self.rule, self.is_joint) = (saves, Some(rule), false);
        }
        self
    }

    /// As [`with_gradient`](Self::with_gradient), for gradients that share work: the rule runs once,
    /// and adds to all of [`Backprop::dests`](crate::Backprop::dests).
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::{Operation, Saves};
    ///
    /// static EXP_OF_SUM: Operation =
    ///     Operation::composite("exp_of_sum", |f| f.input(0)?.add(f.input(1)?)?.exp())
    ///         .with_joint_gradient(&[Saves::OUTPUT], |step| {
    ///             let shared = step.grad().mul(step.output()?)?;
    ///             let dests = step.dests::<2>()?;
    ///             dests.iter().flatten().try_for_each(|dest| dest.add_to(&shared, 1, 1))
    ///         });
    ///
    /// let (a, b) = (ctx.zeros([3])?.require_grad()?, ctx.zeros([])?.require_grad()?);
    /// EXP_OF_SUM.call(&[&a, &b]).compose()?.sum_all()?.backward()?;
    /// assert_eq!((a.grad()?.to_array::<f32, 3>()?, b.grad()?.item::<f32>()?), ([1.0; 3], 3.0));
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[must_use]
    pub const fn with_joint_gradient(self, saves: &'static [Saves], rule: Rule) -> Self {
        Self {
            is_joint: true,
            ..self.with_gradient(saves, rule)
        }
    }

    /// The name that errors give.
    pub const fn name(&self) -> &'static str {
        self.routine.name
    }

    pub(crate) fn saves_for(&self, input: u8) -> Saves {
        *self
            .saves
            .get(usize::from(input))
            .or(self.saves.last())
            .unwrap_or(&Saves::NOTHING)
    }
}

impl core::fmt::Debug for Operation {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Operation")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
