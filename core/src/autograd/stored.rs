//! Joining and leaving a graph, and the gradients stored on its leaves.

use super::Graph;
use crate::capture::Event;
use crate::context::cells::Link;
use crate::context::records::{Contents, Node, Track};
use crate::device::Params;
use crate::{Context, Error, Result, Tensor, error};

impl<'c> Context<'c> {
    /// Lazy zeros for the gradient of the base that `node` is a version of.
    pub(super) fn new_gradient(&'c self, node: &Node) -> Result<Tensor<'c>> {
        self.new_dense(self.hold(node.whole.link()), node.dtype, node.device)
    }

    pub(super) fn stored_gradient(&'c self, leaf: &Track) -> Result<Tensor<'c>> {
        if let Some(stored) = leaf.gradient.get() {
            return Ok(Tensor(self.hold(stored)));
        }
        let stored = self.new_gradient(&leaf.node)?;
        leaf.gradient.put(stored.0.link().counted());
        Ok(stored)
    }
}

impl<'c> Graph<'c> {
    /// Makes the base of a float tensor a leaf of this graph. If it is in the graph already, nothing
    /// changes.
    #[doc(alias = "CreateArrayNode", alias = "CreateGrad", alias = "weak_body")]
    pub fn require_grad(&self, tensor: &Tensor<'c>) -> Result {
        let join = || {
            tensor.check_in(self.ctx)?;
            if !tensor.dtype().is_float() {
                return Err(error!(
                    DType,
                    "only floats have gradients, not {}",
                    tensor.dtype()
                ));
            }
            if !self.tracks(tensor) {
                let track =
                    tensor.new_version(self.place, None, &Params::NONE, self.ctx.next_stamp())?;
                track.node.leaf.set(Some(track.link()));
                self.ctx.join(track);
            }
            Ok(())
        };
        join().map_err(|error| error.during(&"require_grad"))
    }

    /// Whether the tensor's base is in this graph, as a leaf or as a result.
    pub fn tracks(&self, tensor: &Tensor<'c>) -> bool {
        core::ptr::eq(tensor.context(), self.ctx) && tensor.base().graphs.get().contains(self.place)
    }

    /// Whether the tensor's base is a leaf of this graph, and so has a stored gradient.
    pub fn is_leaf(&self, tensor: &Tensor<'c>) -> bool {
        self.leaf(tensor).is_ok()
    }

    /// Takes the tensor's base out of this graph, with its history or its stored gradient. Its
    /// values stay.
    pub fn untrack(&self, tensor: &Tensor<'c>) {
        if self.tracks(tensor) {
            self.ctx.leave(tensor.base(), self.place);
        }
    }

    /// The stored gradient of a leaf, or the same view of it for a view of the leaf.
    ///
    /// It is live: it reads as zero, taking no bytes, until backward adds to it, and the handle then
    /// sees that. A tensor that is no leaf of this graph gives
    /// [`NotTracked`](crate::ErrorKind::NotTracked).
    #[doc(alias = "GetGrad", alias = "GetGradForView")]
    pub fn grad(&self, tensor: &Tensor<'c>) -> Result<Tensor<'c>> {
        let view = || {
            let leaf = self.leaf(tensor)?;
            check_not_broken(&leaf)?;
            self.ctx
                .stored_gradient(&leaf)?
                .view_at(tensor.gradient_pattern()?.link())
        };
        view().map_err(|error| error.during(&"grad"))
    }

    /// Whether a leaf's gradient has been written since it was last cleared. A tensor that is no
    /// leaf of this graph gives [`NotTracked`](crate::ErrorKind::NotTracked).
    pub fn has_grad(&self, tensor: &Tensor<'c>) -> Result<bool> {
        let leaf = self
            .leaf(tensor)
            .and_then(|leaf| check_not_broken(&leaf).map(|()| leaf));
        let stored = leaf
            .map_err(|error| error.during(&"has_grad"))?
            .gradient
            .get();
        self.ctx.mention(|| Event::AsksGradient(tensor.base_id()));
        Ok(stored.is_some_and(|stored| stored.region.contents.get() == Contents::Written))
    }

    /// Copies the values of `gradient`, which has the tensor's dims, dtype and device, into the
    /// tensor's stored gradient. Its history is left behind.
    #[doc(alias = "SetGrad")]
    pub fn set_grad(&self, tensor: &Tensor<'c>, gradient: &Tensor<'c>) -> Result {
        let set = || {
            let stored = self.grad(tensor)?;
            if !gradient.pattern().same_dims(tensor.pattern()) {
                return Err(error!(
                    Shape,
                    "a gradient of {} for a tensor of {}",
                    gradient.dims(),
                    tensor.dims()
                ));
            }
            // Recorded if the stored gradient has a history, which must not outlive its values.
            stored.assign(&gradient.detach()?)
        };
        set().map_err(|error| error.during(&"set_grad"))
    }

    /// Unlinks the stored gradient of the tensor's base, so that the next starts from zero. Handles
    /// to the old one keep their values. It does nothing to a tensor that has none.
    #[doc(alias = "ClearGrad", alias = "zero_grad")]
    pub fn clear_grad(&self, tensor: &Tensor<'c>) {
        if let Some(track) = tensor
            .base()
            .track(self.place)
            .filter(|_| self.tracks(tensor))
        {
            self.ctx.clear(&track.gradient);
        }
    }

    pub(super) fn track(&self, tensor: &Tensor<'c>) -> Result<Link<Track>> {
        tensor.check_in(self.ctx)?;
        tensor
            .base()
            .track(self.place)
            .ok_or_else(|| self.not_tracked(tensor))
    }

    #[cold]
    fn not_tracked(&self, tensor: &Tensor<'c>) -> Error {
        error!(
            NotTracked,
            "the tensor of {} is not in graph {}: use require_grad on it or its sources",
            tensor.dims(),
            self.name()
        )
    }

    fn leaf(&self, tensor: &Tensor<'c>) -> Result<Link<Track>> {
        let track = self.track(tensor)?;
        if !track.node.has(Node::LEAF) {
            return Err(error!(
                NotTracked,
                "the tensor of {} is no leaf: use the function grad, or untrack and require_grad",
                tensor.dims()
            ));
        }
        Ok(track)
    }
}

fn check_not_broken(leaf: &Track) -> Result {
    match leaf.gradient.get() {
        Some(stored) if stored.region.contents.get() == Contents::Broken => {
            stored.region.check_readable()
        }
        _ => Ok(()),
    }
}

/// Gradients in the default graph. [`Graph`] has the same methods, with the details.
impl Tensor<'_> {
    /// Makes the base a leaf, and returns this tensor again. See [`Graph::require_grad`].
    #[doc(alias = "requires_grad_")]
    pub fn require_grad(&self) -> Result<Self> {
        self.context()
            .default_graph()
            .require_grad(self)
            .map(|()| self.clone())
    }

    /// Whether the base is tracked. See [`Graph::tracks`].
    #[doc(alias = "Tracked")]
    pub fn requires_grad(&self) -> bool {
        self.context().default_graph().tracks(self)
    }

    /// Whether the base is a tracked leaf. See [`Graph::is_leaf`].
    pub fn is_leaf(&self) -> bool {
        self.context().default_graph().is_leaf(self)
    }

    /// Drops the base's history, or freezes a leaf. See [`Graph::untrack`].
    pub fn untrack(&self) {
        self.context().default_graph().untrack(self);
    }

    /// A leaf's stored gradient. See [`Graph::grad`].
    pub fn grad(&self) -> Result<Self> {
        self.context().default_graph().grad(self)
    }

    /// Whether a leaf has a gradient yet. See [`Graph::has_grad`].
    pub fn has_grad(&self) -> Result<bool> {
        self.context().default_graph().has_grad(self)
    }

    /// Whether anything but this leaf holds its stored gradient, or a view of it.
    #[doc(hidden)]
    pub fn is_grad_shared(&self) -> Result<bool> {
        let ours = self.grad()?;
        // The leaf and `ours` hold the base. The base holds the region, and so does `ours` if it is a view.
        let on_region = 1 + u32::from(ours.0.base.is_some());
        Ok(ours.base().count() > 2 || ours.0.region.link().count() > on_region)
    }

    /// Copies values into a leaf's stored gradient. See [`Graph::set_grad`].
    pub fn set_grad(&self, gradient: &Self) -> Result {
        self.context().default_graph().set_grad(self, gradient)
    }

    /// Unlinks a leaf's stored gradient. See [`Graph::clear_grad`].
    pub fn clear_grad(&self) {
        self.context().default_graph().clear_grad(self);
    }
}
