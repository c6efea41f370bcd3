//! Arithmetic on the host that a replay does again, such as that on a learning rate.

use core::marker::PhantomData;
use core::ops::{Div, Mul, Neg, Sub};

use super::{Event, Formula, Source};
use crate::Context;

/// During a capture, a number's place among the formulas. It takes no bytes without that feature.
#[derive(Clone, Copy, Debug, Default)]
struct Origin<'c> {
    #[cfg(feature = "capture")]
    formula: Option<(&'c Context<'c>, usize)>,
    context: PhantomData<&'c Context<'c>>,
}

impl<'c> Origin<'c> {
    #[inline(always)]
    fn new(ctx: Option<&'c Context<'c>>, source: impl FnOnce(&'c Context<'c>) -> Source) -> Self {
        let _formula = ctx.filter(|ctx| ctx.is_observed()).and_then(|ctx| {
            let source = source(ctx);
            Some((ctx, ctx.ask_observer(|observer| observer.formula(source))?))
        });
        Self {
            #[cfg(feature = "capture")]
            formula: _formula,
            context: PhantomData,
        }
    }

    #[inline(always)]
    fn get(self) -> Option<(&'c Context<'c>, usize)> {
        #[cfg(feature = "capture")]
        return self.formula;
        #[cfg(not(feature = "capture"))]
        None
    }

    #[inline(always)]
    fn context(self) -> Option<&'c Context<'c>> {
        self.get().map(|(ctx, _)| ctx)
    }
}

/// An `f64` that a capture can follow. Outside one it is only that `f64`.
#[derive(Clone, Copy, Debug)]
pub struct Number<'c> {
    value: f64,
    origin: Origin<'c>,
}

/// How many steps a parameter has had, with the present one.
#[derive(Clone, Copy, Debug)]
pub struct Steps<'c> {
    count: usize,
    origin: Origin<'c>,
}

impl<'c> Steps<'c> {
    /// See [`Source::Steps`]. `lr` is the optimiser's own field.
    #[inline(always)]
    pub fn new(ctx: &'c Context<'c>, count: usize, lr: &f64, slot: usize, own: i32) -> Self {
        let optimizer = core::ptr::from_ref(lr).addr();
        let source = |_| Source::Steps {
            optimizer,
            slot,
            own,
        };
        let origin = Origin::new(Some(ctx), source);
        Self { count, origin }
    }

    /// `base` to this power.
    #[inline(always)]
    pub fn power_of(self, base: f64) -> Number<'c> {
        let exponent = Number {
            value: 0.0,
            origin: self.origin,
        };
        Number::from(base).join(exponent, power(base, self.count), Formula::Power)
    }
}

impl<'c> Number<'c> {
    /// The learning rate in an optimiser's own field.
    #[inline(always)]
    pub fn rate(ctx: Option<&'c Context<'c>>, lr: &f64) -> Self {
        let optimizer = core::ptr::from_ref(lr).addr();
        let origin = Origin::new(ctx, |_| Source::Rate { optimizer });
        Self { value: *lr, origin }
    }

    /// The square root.
    #[inline(always)]
    #[must_use]
    pub fn sqrt(self) -> Self {
        self.join(self, libm::sqrt(self.value), |a, _| Formula::Sqrt(a))
    }

    /// Calls `operation`, which runs one kernel with these numbers as its first scalars.
    #[inline(always)]
    pub fn as_scalars<const N: usize, R>(
        numbers: [Self; N],
        operation: impl FnOnce([f64; N]) -> R,
    ) -> R {
        let ctx = numbers.iter().find_map(|number| number.origin.context());
        if let Some(ctx) = ctx {
            let formula = |place: usize| Some(numbers.get(place)?.origin.get()?.1);
            ctx.mention(|| Event::Varies(core::array::from_fn(formula)));
        }
        // A build optimised for size would keep the loop of `map`.
        let mut values = [0.0; N];
        for place in [0, 1, 2] {
            if place < N {
                values[place] = numbers[place].value;
            }
        }
        operation(values)
    }

    #[inline(always)]
    fn join(self, other: Self, value: f64, formula: fn(usize, usize) -> Formula) -> Self {
        let ctx = self.origin.context().or(other.origin.context());
        let source = |ctx| Source::Formula(formula(self.place(ctx), other.place(ctx)));
        let origin = Origin::new(ctx, source);
        Self { value, origin }
    }

    fn place(self, ctx: &'c Context<'c>) -> usize {
        let constant = |_| Source::Formula(Formula::Constant(self.value));
        let known = (self.origin.get()).or_else(|| Origin::new(Some(ctx), constant).get());
        known.map_or(0, |(_, place)| place)
    }
}

impl From<f64> for Number<'_> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        let origin = Origin::default();
        Self { value, origin }
    }
}

impl Neg for Number<'_> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.join(self, -self.value, |a, _| Formula::Neg(a))
    }
}

macro_rules! operators {
    ($($Operator:ident $method:ident),*) => {$(
        impl<T: Into<Self>> $Operator<T> for Number<'_> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let other = other.into();
                self.join(other, self.value.$method(other.value), Formula::$Operator)
            }
        }

        impl<'c> $Operator<Number<'c>> for f64 {
            type Output = Number<'c>;

            #[inline(always)]
            fn $method(self, other: Number<'c>) -> Number<'c> {
                Number::from(self).$method(other)
            }
        }
    )*};
}
operators!(Sub sub, Mul mul, Div div);

/// By squaring, which is a fraction of the size of `libm::pow`.
pub fn power(mut base: f64, mut exponent: usize) -> f64 {
    let mut product = 1.0;
    while exponent > 0 {
        if exponent & 1 == 1 {
            product *= base;
        }
        (base, exponent) = (base * base, exponent >> 1);
    }
    product
}

impl Context<'_> {
    /// During a capture, a stand-in for a number that only a replay will know. It differs from call
    /// to call of the step, so a step that uses it never repeats.
    #[doc(hidden)]
    pub fn unknown_number(&self) -> f64 {
        (self.ask_observer(|observer| observer.unknown())).unwrap_or(f64::NAN)
    }
}
