//! The handle of a graph.

use crate::context::records::{GraphSet, MAX_GRAPHS};
use crate::{Context, Result, error};

const DEFAULT: u8 = 0;

/// One of the graphs that a tensor can belong to, with a gradient in each.
///
/// Graphs are ordered by creation, from the context's default graph, and each ends with its handle.
/// Backward in a graph is recorded in the older ones, so a gradient taken in an inner graph can be
/// differentiated in an outer one. Run the younger graph's backward first: after the older one's, a
/// younger graph that has shared a tensor with it refuses.
///
/// ```
/// # let ctx = demitasse::context();
/// let (w, x) = (ctx.from_slice(&[3.0f32], [])?.require_grad()?, ctx.from_slice(&[2.0f32], [])?);
/// let (y, penalty) = (ctx.zeros([])?, ctx.zeros([])?);
///
/// let inner = ctx.new_graph("input")?;
/// inner.require_grad(&x)?;
/// y.add_product(&w, &x, 1, 0)?;
/// inner.backward(&y)?;
/// let slope = inner.grad(&x)?; // dy/dx = w, with its history in the default graph
///
/// penalty.add_product(&slope, &slope, 1, 0)?;
/// penalty.backward()?;
/// assert_eq!(w.grad()?.item::<f32>()?, 6.0);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[doc(alias = "BackpropId", alias = "ConnectBackpropIds")]
pub struct Graph<'c> {
    pub(super) ctx: &'c Context<'c>,
    pub(super) place: u8,
}

impl<'c> Context<'c> {
    /// The oldest graph, which never ends. A tensor's own methods for gradients use this one.
    pub fn default_graph(&'c self) -> Graph<'c> {
        Graph {
            ctx: self,
            place: DEFAULT,
        }
    }

    /// Opens a graph that is younger than all others. Errors call it `name`. Up to seven can be open
    /// beside the default graph.
    pub fn new_graph(&'c self, name: &'static str) -> Result<Graph<'c>> {
        let open = self.graphs.open.get();
        let Some(place) = (!open).iter().next() else {
            return Err(error!(
                GraphOrder,
                "{} graphs are open already: drop one", MAX_GRAPHS
            )
            .during(&"new_graph"));
        };
        let state = &self.graphs[place];
        state.name.set(name);
        state.older.set(open);
        state.connected.set(GraphSet::NONE);
        self.graphs.open.set(open | GraphSet::only(place));
        Ok(Graph { ctx: self, place })
    }
}

impl Graph<'_> {
    /// The name that it was opened with, or `default`.
    pub fn name(&self) -> &'static str {
        self.ctx.graphs[self.place].name.get()
    }

    #[cold]
    fn end(&self) {
        let (ctx, graphs) = (self.ctx, &self.ctx.graphs);
        let _busy = ctx.busy();
        while let Some(track) = graphs[self.place].tracks.first() {
            ctx.leave(track.base, self.place);
        }
        graphs[self.place].first_stamp.set(ctx.next_stamp());
        let without = |set| set & !GraphSet::only(self.place);
        graphs.open.update(without);
        graphs.overtaken.update(without);
        for other in graphs.open.get().iter() {
            graphs[other].older.update(without);
            graphs[other].connected.update(without);
        }
    }
}

impl Drop for Graph<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.place != DEFAULT {
            self.end();
        }
    }
}

impl core::fmt::Debug for Graph<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_tuple("Graph").field(&self.name()).finish()
    }
}
