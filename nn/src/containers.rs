//! [`Module`] for tensors, for the language's containers, and for plain values.

use core::cell::RefCell;
use core::marker::PhantomData;

use demitasse_core::{Context, DType, DeviceId, Error, Result, Rng, Tensor, error};

use crate::{GeneratorVisitor, Module, Name, Only, Visitor, VisitorMut};

impl<'c> Module<'c> for Tensor<'c> {
    #[inline]
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        visitor(name, self)
    }

    #[inline]
    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        visitor(name, self)
    }

    #[inline]
    fn set_training(&self, _: bool) {}
}

impl<'c, M: Module<'c>> Module<'c> for Option<M> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        self.iter().try_for_each(|it| it.walk(name, visitor))
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        self.iter_mut()
            .try_for_each(|it| it.walk_mut(name, visitor))
    }

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        self.iter()
            .try_for_each(|it| it.walk_generators(name, visitor))
    }

    fn set_training(&self, training: bool) {
        self.iter().for_each(|it| it.set_training(training));
    }
}

impl<'c, M: Module<'c>> Module<'c> for [M] {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        let mut items = self.iter().enumerate();
        items.try_for_each(|(i, item)| item.walk(&name.index(i), visitor))
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        let mut items = self.iter_mut().enumerate();
        items.try_for_each(|(i, item)| item.walk_mut(&name.index(i), visitor))
    }

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        let mut items = self.iter().enumerate();
        items.try_for_each(|(i, item)| item.walk_generators(&name.index(i), visitor))
    }

    fn set_training(&self, training: bool) {
        self.iter().for_each(|item| item.set_training(training));
    }
}

impl<'c, M: Module<'c>, const N: usize> Module<'c> for [M; N] {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        self.as_slice().walk(name, visitor)
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        self.as_mut_slice().walk_mut(name, visitor)
    }

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        self.as_slice().walk_generators(name, visitor)
    }

    fn set_training(&self, training: bool) {
        self.as_slice().set_training(training);
    }
}

impl<'c, M: Module<'c> + ?Sized> Module<'c> for &mut M {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        M::walk(self, name, visitor)
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        M::walk_mut(self, name, visitor)
    }

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        M::walk_generators(self, name, visitor)
    }

    fn set_training(&self, training: bool) {
        M::set_training(self, training);
    }
}

/// Tensors cannot be replaced through it: `walk_mut` is an error if it holds any.
impl<'c, M: Module<'c> + ?Sized> Module<'c> for &M {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        M::walk(self, name, visitor)
    }

    fn walk_mut(&mut self, name: &Name<'_>, _: &mut VisitorMut<'_, 'c>) -> Result {
        M::walk(self, name, &mut |_, _| Err(not_replaceable()))
    }

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        M::walk_generators(self, name, visitor)
    }

    fn set_training(&self, training: bool) {
        M::set_training(self, training);
    }
}

impl<'c, M: Module<'c>, F: Fn(&Name<'_>, &Tensor<'c>) -> bool> Module<'c> for Only<'_, M, F> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        // The test sees the same names whatever this part is nested in.
        self.whole.walk(
            &Name::ROOT,
            &mut |own, tensor| match (self.test)(own, tensor) {
                true => own.under(name, &mut |full| visitor(full, tensor)),
                false => Ok(()),
            },
        )
    }

    fn walk_mut(&mut self, name: &Name<'_>, _: &mut VisitorMut<'_, 'c>) -> Result {
        self.walk(name, &mut |_, _| Err(not_replaceable()))
    }

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        self.whole.walk_generators(name, visitor)
    }

    fn set_training(&self, training: bool) {
        self.whole.set_training(training);
    }
}

#[cold]
fn not_replaceable() -> Error {
    let error = error!(
        Borrowed,
        "tensors behind a shared reference cannot be replaced: visit the module that owns them"
    );
    error.during(&"visit_mut")
}

macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($index:tt $item:ident)*] $new_index:tt $new_item:ident $($rest:tt)*) => {
        tuples!(impl $($index $item)* $new_index $new_item);
        tuples!([$($index $item)* $new_index $new_item] $($rest)*);
    };
    (impl $($index:tt $item:ident)*) => {
        impl<'c, $($item: Module<'c>),*> Module<'c> for ($($item,)*) {
            fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
                $(self.$index.walk(&name.index($index), visitor)?;)*
                Ok(())
            }

            fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
                $(self.$index.walk_mut(&name.index($index), visitor)?;)*
                Ok(())
            }

            fn walk_generators(
                &self,
                name: &Name<'_>,
                visitor: &mut GeneratorVisitor<'_>,
            ) -> Result {
                $(self.$index.walk_generators(&name.index($index), visitor)?;)*
                Ok(())
            }

            fn set_training(&self, training: bool) {
                $(self.$index.set_training(training);)*
            }
        }
    };
}
tuples!([] 0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H 8 I 9 J 10 K 11 L);

macro_rules! without_tensors {
    ($(impl$(<$param:ident>)? for $type:ty { $($method:item)* })*) => {$(
        impl<'c $(, $param: ?Sized)?> Module<'c> for $type {
            #[inline]
            fn walk(&self, _: &Name<'_>, _: &mut Visitor<'_, 'c>) -> Result {
                Ok(())
            }

            #[inline]
            fn walk_mut(&mut self, _: &Name<'_>, _: &mut VisitorMut<'_, 'c>) -> Result {
                Ok(())
            }

            #[inline]
            fn set_training(&self, _: bool) {}

            $($method)*
        }
    )*};
    ($($type:ty),*) => {
        without_tensors!($(impl for $type {})*);
    };
}
without_tensors!(impl<T> for PhantomData<T> {});
without_tensors!((), bool, char, str, f32, f64, DType, DeviceId, Context<'_>);
without_tensors!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
without_tensors! {
    impl for RefCell<Rng> {
        fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
            // The visitor gets a copy, so that it may walk the module again.
            let in_use = || error!(Borrowed, "a generator is borrowed: wait until that ends");
            let mut rng = self.try_borrow().map_err(|_| in_use())?.clone();
            visitor(name, &mut rng)?;
            *self.try_borrow_mut().map_err(|_| in_use())? = rng;
            Ok(())
        }
    }

    impl for Rng {
        fn walk_generators(&self, _: &Name<'_>, _: &mut GeneratorVisitor<'_>) -> Result {
            Err(error!(
                Borrowed,
                "a plain Rng field cannot be loaded: hold it in a RefCell, or mark it #[module(skip)]"
            ))
        }
    }
}
