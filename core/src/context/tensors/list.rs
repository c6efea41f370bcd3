//! A list of tensors that is threaded through their own records.

use core::ops::Range;

use super::context::Context;
use super::tensor::Tensor;
use crate::context::cells::{Link, Optional};
use crate::context::records::{Region, TensorRecord};
use crate::context::restore::Restore;
use crate::pattern::Pattern;
use crate::platform::PATTERN_SHORTCUTS;
use crate::{Result, error};

/// Any number of one context's tensors, held with no heap and none of the tables.
///
/// It lets a walk over a model find tied tensors, or keep what it has made until nothing can fail
/// any more, in linear time. A context has one such list at a time.
///
/// ```
/// # let ctx = demitasse::context();
/// let (weight, bias) = (ctx.eye(2)?, ctx.zeros([2])?);
/// let mut seen = demitasse::TensorList::new(ctx)?;
/// seen.push(&weight)?;
/// assert!(seen.find_overlap(&weight.t()?).is_some() && seen.find_overlap(&bias).is_none());
/// # Ok::<(), demitasse::Error>(())
/// ```
pub struct TensorList<'c> {
    ctx: &'c Context<'c>,
    /// It keeps the record before it, and so on to the first.
    last: Optional<TensorRecord>,
    first: Option<Link<TensorRecord>>,
    /// The region that was last searched, and a range that covers what the list has on it.
    /// Consecutive slices of one buffer then need no search each.
    searched: Option<(Link<Region>, Range<usize>)>,
    _is_open: Restore<'c, bool>,
}

impl<'c> TensorList<'c> {
    /// An empty list, unless the context has one already.
    #[inline]
    pub fn new(ctx: &'c Context<'c>) -> Result<Self> {
        if ctx.has_list.get() {
            return Err(error!(
                Borrowed,
                "the context's list of tensors is in use: wait until that walk ends"
            ));
        }
        Ok(Self {
            ctx,
            last: Optional::none(),
            first: None,
            searched: None,
            _is_open: Restore::set(&ctx.has_list, true),
        })
    }

    /// The context whose tensors it takes.
    #[inline]
    pub fn context(&self) -> &'c Context<'c> {
        self.ctx
    }

    /// Adds a tensor at the end, unless it or a clone of it is in the list.
    pub fn push(&mut self, tensor: &Tensor<'c>) -> Result {
        tensor.check_in(self.ctx)?;
        let record = tensor.0.link();
        if !self.has(record) {
            record.listed_after.put(self.last.take());
            self.last.put(record.counted());
            self.first.get_or_insert(record);
            record.region.is_listed.set(true);
            if PATTERN_SHORTCUTS
                && let Some((region, covered)) = &mut self.searched
                && *region == record.region.link()
            {
                cover(covered, &record.pattern);
            }
        }
        Ok(())
    }

    /// The tensor that was added just before this one.
    pub fn before(&self, tensor: &Tensor<'c>) -> Option<Tensor<'c>> {
        let record = tensor.is_in(self.ctx).then(|| tensor.0.link())?;
        record.listed_after.get().map(|record| self.handle(record))
    }

    /// The tensors, from the last to the first.
    pub fn iter(&self) -> impl Iterator<Item = Tensor<'c>> {
        self.records().map(|record| self.handle(record))
    }

    /// A tensor of the list that [overlaps](Tensor::overlaps) this one: itself or else its base, if
    /// they are listed. The list is searched only if it has other tensors on the same region, and
    /// not for each of consecutive slices of one buffer.
    pub fn find_overlap(&mut self, tensor: &Tensor<'c>) -> Option<Tensor<'c>> {
        if !tensor.is_in(self.ctx) {
            return None;
        }
        let mut own = [tensor.0.link(), tensor.base()].into_iter();
        let listed = own.find(|record| self.has(*record));
        listed
            .or_else(|| self.search(tensor))
            .map(|record| self.handle(record))
    }

    fn search(&mut self, tensor: &Tensor<'c>) -> Option<Link<TensorRecord>> {
        let (region, pattern) = (tensor.0.region.link(), tensor.pattern());
        if !region.is_listed.get() {
            return None;
        }
        if PATTERN_SHORTCUTS
            && let Some((searched, covered)) = &self.searched
            && *searched == region
            && (pattern.max_index() < covered.start || covered.end <= pattern.min_index())
        {
            return None;
        }
        let mut covered = region.len..0;
        for record in self.records() {
            if record.region.link() == region {
                if record.pattern.may_overlap(pattern) {
                    return Some(record);
                }
                if PATTERN_SHORTCUTS {
                    cover(&mut covered, &record.pattern);
                }
            }
        }
        self.searched = Some((region, covered));
        None
    }

    fn has(&self, record: Link<TensorRecord>) -> bool {
        record.listed_after.get().is_some() || self.first == Some(record)
    }

    fn records(&self) -> impl Iterator<Item = Link<TensorRecord>> {
        core::iter::successors(self.last.get(), |record| record.listed_after.get())
    }

    fn handle(&self, record: Link<TensorRecord>) -> Tensor<'c> {
        Tensor(self.ctx.hold(record))
    }
}

fn cover(range: &mut Range<usize>, pattern: &Pattern) {
    *range = range.start.min(pattern.min_index())..range.end.max(pattern.max_index() + 1);
}

impl Drop for TensorList<'_> {
    fn drop(&mut self) {
        // A release callback that panics must not leave the rest of the tensors listed.
        let _busy = self.ctx.busy();
        while let Some(record) = self.last.take() {
            record.region.is_listed.set(false);
            self.last.put(record.listed_after.take());
            self.ctx.release(record);
        }
    }
}

impl core::fmt::Debug for TensorList<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
