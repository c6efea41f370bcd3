//! The [`Module`] trait: a tree of named tensors.

use demitasse_core::error::named;
use demitasse_core::{Result, Tensor, TensorOptions, error};

use crate::staging::stage;
use crate::{GeneratorVisitor, Name, Only, Visitor, VisitorMut, convert};

/// Anything that holds named tensors: a layer, a model, an optimiser's state.
///
/// Derive it. A tensor field is a parameter; arrays, slices and tuples number their items; an
/// `Option`, a `Box` or a `Vec` field is looked into; numbers and strings are passed over.
///
/// | attribute of a field | effect |
/// |---|---|
/// | `#[module(buffer)]` | saved with the model, never trained |
/// | `#[module(skip)]` | not visited, so it can have any type |
/// | `#[module(rename = "fc1")]` | another name |
/// | `#[module(flatten)]` | adds no part to its tensors' names |
///
/// If the dependency is renamed, give the type `#[module(crate = path::to::nn)]`.
///
/// ```
/// use demitasse::nn::{Blank, Linear};
/// use demitasse::prelude::*;
///
/// #[derive(Module)]
/// struct Net<'c> {
///     layers: Vec<Linear<'c>>,
///     #[module(buffer)]
///     prior: Tensor<'c>,
/// }
///
/// let ctx = demitasse::context();
/// let layers = vec![Linear::new(ctx, 3, 2, &mut Blank::new())?];
/// let net = Net { layers, prior: ctx.zeros([2])? };
/// let mut names = Vec::new();
/// net.visit(|name, _| Ok(names.push(name.to_string())))?;
/// assert_eq!(names, ["layers.0.weight", "layers.0.bias", "prior"]);
///
/// net.only(|name, _| name.ends_with("weight")).freeze();
/// assert!(!net.layers[0].weight.requires_grad());
/// # Ok::<(), demitasse::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    note = "derive `Module` for it or, if it holds no tensors, mark the field `#[module(skip)]`"
)]
pub trait Module<'c> {
    /// Shows `visitor` every tensor, under names that start with `name`, in a fixed order.
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result;

    /// As [`walk`](Self::walk), with the same names in the same order.
    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result;

    /// Sets every [`Mode`](crate::Mode) within.
    fn set_training(&self, training: bool);

    /// Shows `visitor` every random generator within, for [`Generators`](crate::Generators). A
    /// module that is not derived shows none, unless it passes this call on to its fields.
    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        let _ = (name, visitor);
        Ok(())
    }

    /// Calls `f` with each parameter and buffer. A tensor that is held twice is seen twice.
    #[doc(alias = "state_dict", alias = "named_buffers")]
    fn visit(&self, mut f: impl FnMut(&Name<'_>, &Tensor<'c>) -> Result) -> Result
    where
        Self: Sized,
    {
        self.walk(&Name::ROOT, &mut f)
    }

    /// As [`visit`](Self::visit), for replacing tensors. A replacement is trained only if it
    /// requires a gradient.
    #[doc(alias = "load_state_dict")]
    fn visit_mut(&mut self, mut f: impl FnMut(&Name<'_>, &mut Tensor<'c>) -> Result) -> Result
    where
        Self: Sized,
    {
        self.walk_mut(&Name::ROOT, &mut f)
    }

    /// As [`visit`](Self::visit), without the buffers.
    #[doc(alias = "named_parameters", alias = "parameters")]
    fn visit_parameters(&self, mut f: impl FnMut(&Name<'_>, &Tensor<'c>) -> Result) -> Result
    where
        Self: Sized,
    {
        walk_parameters(self, &mut f)
    }

    /// The part of the module whose tensors pass a test, to freeze, optimise or save.
    fn only<F: Fn(&Name<'_>, &Tensor<'c>) -> bool>(&self, test: F) -> Only<'_, Self, F>
    where
        Self: Sized,
    {
        Only { whole: self, test }
    }

    /// Replaces the tensors with copies on another device, or the floats with copies of another
    /// dtype, or both. It replaces all or none, so it needs memory for both sets at once.
    /// Zeros that take no memory, such as a [`Blank`](crate::Blank) model's weights, stay so.
    ///
    /// Parameters stay trained or frozen, and lose their gradients. Handles of one tensor stay tied;
    /// different views that overlap are an error. Make the optimiser afterwards.
    ///
    /// ```
    /// use demitasse::{nn::Linear, prelude::*};
    ///
    /// let mut layer = Linear::new(demitasse::context(), 3, 2, &mut Rng::new(0))?;
    /// layer.to(DType::F64)?;
    /// assert!(layer.weight.dtype() == DType::F64 && layer.weight.requires_grad());
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "half", alias = "double", alias = "cuda")]
    fn to(&mut self, options: impl Into<TensorOptions>) -> Result
    where
        Self: Sized,
    {
        let options = options.into();
        named(&"Module::to", || {
            // A module that holds a tensor behind a shared reference refuses here, before any change.
            self.walk_mut(&Name::ROOT, &mut |_, _| Ok(()))?;
            stage(
                self,
                Self::walk,
                &|_, old, list| convert::prepare(old, options, list),
                |module, list, outcome| {
                    outcome?;
                    module.walk_mut(&Name::ROOT, &mut |_, tensor| {
                        convert::replace(tensor, list);
                        Ok(())
                    })
                },
            )
        })
    }

    /// Turns on dropout and the use of batch statistics. Layers start so.
    fn train(&self) {
        self.set_training(true);
    }

    /// Turns off dropout and normalises with running statistics. It does not stop recording: for
    /// that, use `no_grad`.
    fn eval(&self) {
        self.set_training(false);
    }

    /// Clears the parameters' gradients, which frees their memory.
    #[cfg(feature = "autograd")]
    fn zero_grad(&self) {
        for_each_parameter(self, Tensor::clear_grad);
    }

    /// Takes the parameters out of training, and drops their gradients.
    #[cfg(feature = "autograd")]
    fn freeze(&self) {
        for_each_parameter(self, Tensor::untrack);
    }

    /// Makes every parameter require a gradient or, on an error, changes none.
    #[cfg(feature = "autograd")]
    #[doc(alias = "requires_grad_")]
    fn unfreeze(&self) -> Result {
        stage(
            &mut &*self,
            <&Self>::walk,
            &|name, tensor, unfrozen| match name.is_buffer() || tensor.requires_grad() {
                true => Ok(()),
                false => unfrozen.push(&tensor.require_grad()?),
            },
            |_, unfrozen, outcome| {
                if outcome.is_err() {
                    unfrozen.iter().for_each(|tensor| tensor.untrack());
                }
                named(&"unfreeze", || outcome)
            },
        )
    }
}

pub(crate) fn walk_parameters<'c>(
    module: &(impl Module<'c> + ?Sized),
    visitor: &mut Visitor<'_, 'c>,
) -> Result {
    module.walk(&Name::ROOT, &mut |name, tensor| match name.is_buffer() {
        true => Ok(()),
        false => visitor(name, tensor),
    })
}

/// Shows `visitor` a view of some state, and copies into it any tensor that is put in its place.
pub(crate) fn write_through<'c>(
    name: &Name<'_>,
    view: &Tensor<'c>,
    visitor: &mut VisitorMut<'_, 'c>,
) -> Result {
    let mut offered = view.clone();
    visitor(name, &mut offered)?;
    if offered.same_base(view) && offered.pattern() == view.pattern() {
        return Ok(());
    }
    if offered.dims() != view.dims() {
        let error = error!(Shape, "{} for a state of {}", offered.dims(), view.dims());
        return Err(error.during(&"visit_mut"));
    }
    // Version 0.1 saved the state of 16-bit parameters in 16 bits.
    let widens = offered.dtype().is_half() && offered.dtype().wide() == view.dtype();
    view.context().no_grad(|| match widens {
        true => view.assign_cast(&offered),
        false => view.assign(&offered),
    })
}

#[cfg(feature = "autograd")]
fn for_each_parameter<'c>(module: &(impl Module<'c> + ?Sized), f: fn(&Tensor<'c>)) {
    // With this visitor a walk fails only in making a view of an optimiser's state, a buffer.
    let _ = walk_parameters(module, &mut |_, tensor| {
        f(tensor);
        Ok(())
    });
}
