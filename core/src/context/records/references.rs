//! The counts that each record owns, listed once for destroying records and for checking them.

use super::types::{Edge, Node, Owner, Piece, Region, Saved, TensorRecord, Track};
use crate::context::AUTOGRAD;
use crate::context::cells::{Counted, Dead, Link, Optional, Record, Replaceable, Tag, Vacant};

/// A field that owns at most one count.
trait CountedField<T> {
    fn peek(&self) -> Option<Link<T>>;
    fn into_count(self) -> Option<Counted<T>>;
}

macro_rules! counted_field {
    ($($type:ty: $peek:expr, $into_count:expr;)*) => {$(
        impl<T> CountedField<T> for $type {
            #[inline(always)]
            fn peek(&self) -> Option<Link<T>> {
                $peek(self)
            }

            #[inline(always)]
            fn into_count(self) -> Option<Counted<T>> {
                $into_count(self)
            }
        }
    )*};
}

counted_field! {
    Counted<T>: |it: &Self| Some(it.link()), Some;
    Option<Counted<T>>: |it: &Self| it.as_ref().map(Counted::link), core::convert::identity;
    Optional<T>: Optional::get, Optional::into_inner;
    Replaceable<T>: |it: &Self| Some(it.get()), |it: Self| Some(it.into_inner());
}

fn tag_of<T: Record>(_: Link<T>) -> Tag {
    T::TAG
}

/// A field that is listed twice does not compile, and one that is left out panics in a debug build.
macro_rules! counted_fields {
    ($($type:ident $(if $is_built:ident)?: $($field:ident),*;)*) => {
        /// Visits each record that `record` keeps alive, with the tag that it should have.
        pub(crate) fn for_each_reference(record: Link, mut visit: impl FnMut(Link, Tag)) {
            $(if $($is_built &&)? let Some(record) = record.downcast::<$type>() {
                $(if let Some(link) = record.$field.peek() {
                    visit(link.erased(), tag_of(link));
                })*
            })*
        }

        /// Takes a record apart, and hands each of its counts to `release`.
        #[inline(always)]
        pub(crate) fn dismantle(dead: Dead, mut release: impl FnMut(Counted)) -> Vacant {
            $(if $($is_built &&)? dead.link().tag() == $type::TAG {
                return dead.downcast::<$type>().map_or_else(Dead::vacate, |dead| {
                    let (record, vacant) = dead.take();
                    $(if let Some(counted) = record.$field.into_count() {
                        release(counted.erased());
                    })*
                    vacant
                });
            })*
            dead.vacate()
        }
    };
}

// A tensor in a `TensorList` cannot die, so its `listed_after` counts as a handle of the list.
counted_fields! {
    TensorRecord: pattern, region, base, tracks;
    Region: index, owner;
    Owner: next;
    Track if AUTOGRAD: next, node, gradient;
    Node if AUTOGRAD: whole, written, edges, saved, pending, left, right;
    Piece if AUTOGRAD: next;
    Edge if AUTOGRAD: next, node, view;
    Saved if AUTOGRAD: next, region, pattern;
}
