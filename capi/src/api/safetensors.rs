//! Safetensors files in the caller's memory.

use core::ffi::c_char;
use core::mem::MaybeUninit;

use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{self, Array, Sink};
use demitasse::nn::{Module, Name, Visitor, VisitorMut};
use demitasse::{Result, TensorList, error};

use crate::Tensor;
use crate::boundary::arguments::{Argument, Given, Places, Plain};
use crate::boundary::results::Returned;
use crate::boundary::text::Text;
use crate::boundary::types::{Handle, TensorHandle};
use crate::state::State;

types! {
    /// A tensor or an optimiser, with its name in a file. An optimiser's state goes under longer
    /// names, such as NAME.0.exp_avg for its first parameter.
    struct Named as dmt_named {
        name: *const c_char,
        handle: Handle,
    };
}

impl Plain for Named {}

/// An item of a list of names.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct NamePointer(*const c_char);

impl Plain for NamePointer {}

calls! {
    state;

    /// The size of the file that dmt_safetensors_save would write.
    fn dmt_safetensors_size(items[count]: Items<'_>) -> bytes: usize {
        reporting(state, || safetensors::size(&items, &[]))
    }

    /// Writes a file into `buffer`, on which no tensor is borrowed, and gives its size.
    fn dmt_safetensors_save(items[count]: Items<'_>, buffer[capacity]: &mut [MaybeUninit<u8>]) -> bytes: usize {
        reporting(state, || safetensors::write(Buffer(buffer), &items))
    }

    /// Overwrites every item from the file or, on failure, none. Dims must match, and so must dtypes,
    /// unless the item's is wider and holds every value, which on bare metal needs some dtype's
    /// feature. The file may have other tensors too.
    fn dmt_safetensors_load(items[count]: Items<'_>, file[bytes]: &[u8]) {
        reporting(state, || Safetensors::new(file)?.following_ties(false).load(&items))
    }

    /// A copy of one tensor of a file.
    fn dmt_safetensors_get(file[bytes]: &[u8], name: &str) -> out: Tensor {
        reporting(state, || Safetensors::new(file)?.get(name)?.to_tensor(state.tensors))
    }

    /// As dmt_borrow, for one tensor of a file in flash or in a map. One that is not aligned there is
    /// copied instead, and has no loan to end.
    fn dmt_safetensors_borrow(file[bytes]: &'static [u8], name: &str) -> out: Tensor {
        reporting(state, || Safetensors::new(file)?.get(name)?.borrow(state.tensors))
    }

    /// As dmt_safetensors_get, for all the names or, on failure, none. Every call checks the file's
    /// header, so this is the quicker way to get several tensors.
    fn dmt_safetensors_get_many(file[bytes]: &[u8], names[count]: &[NamePointer], out[capacity]: &Places<TensorHandle>) {
        // SAFETY: the caller vouches for the names.
        unsafe { get_many(state, file, names, out, &|array| array.to_tensor(state.tensors)) }
    }

    /// As dmt_safetensors_get_many, but each tensor is as dmt_safetensors_borrow gives it.
    fn dmt_safetensors_borrow_many(file[bytes]: &'static [u8], names[count]: &[NamePointer], out[capacity]: &Places<TensorHandle>) {
        // SAFETY: the caller vouches for the names.
        unsafe { get_many(state, file, names, out, &|array| array.borrow(state.tensors)) }
    }

    /// How many tensors a file has.
    fn dmt_safetensors_count(file[bytes]: &[u8]) -> count: usize {
        reporting(state, || Ok(Safetensors::new(file)?.len()))
    }

    /// Copies the name of one of them, cut to fit and with a final 0, and gives its whole length.
    fn dmt_safetensors_name(file[bytes]: &[u8], index: usize, buffer[capacity]: Text<'_>) -> length: usize {
        let file = reporting(state, || Safetensors::new(file))?;
        match file.iter().nth(index) {
            Some(array) => Ok(buffer.show(&array.name())),
            None => Err(error!(Index, "there is no tensor {} among {}", index, file.len())),
        }
    }
}

/// # Safety
///
/// Each name is null, or a string that is valid during the call.
unsafe fn get_many<'a>(
    state: &'static State,
    file: &'a [u8],
    names: &[NamePointer],
    out: &Places<TensorHandle>,
    make: &dyn Fn(Array<'a>) -> formats::Result<Tensor>,
) -> Result {
    if out.len() < names.len() {
        return Err(error!(
            Argument,
            "out holds {} of {} tensors",
            out.len(),
            names.len()
        ));
    }
    let count = names.len();
    state.reserve_handles(count)?;
    let given = Given {
        state,
        name: "a name",
    };
    // SAFETY: the caller's promise.
    let names = (names.iter()).map(|name| unsafe { <&str>::read(given, name.0, ()) });
    names.clone().try_for_each(|name| name.map(drop))?;

    let mut made = TensorList::new(state.tensors)?;
    reporting(state, || {
        Safetensors::new(file)?.get_each(names.flatten(), |array| Ok(made.push(&make(array)?)?))
    })?;
    // The list gives the last tensor first.
    for (place, tensor) in out.iter().take(count).rev().zip(made.iter()) {
        place.set(MaybeUninit::new(tensor.into_raw(state)));
    }
    Ok(())
}

/// Runs `f`, and keeps the tensor's name and the place for the message if it fails.
pub(super) fn reporting<T>(state: &State, f: impl FnOnce() -> formats::Result<T>) -> Result<T> {
    f().map_err(|error| state.failures.with_details(error))
}

/// The caller's list, as a module.
pub struct Items<'a> {
    state: &'static State,
    list: &'a [Named],
}

impl Argument for Items<'_> {
    type Raw = *const Named;
    type Len = (usize,);

    unsafe fn read(given: Given, first: *const Named, len: (usize,)) -> Result<Self> {
        // SAFETY: the caller's promise.
        let list = unsafe { <&[Named]>::read(given, first, len)? };
        let state = given.state;
        Ok(Self { state, list })
    }
}

impl Module<'static> for Items<'_> {
    fn walk(&self, root: &Name<'_>, visitor: &mut Visitor<'_, 'static>) -> Result {
        let state = self.state;
        let given = |name| Given { state, name };
        self.list.iter().try_for_each(|item| {
            // SAFETY: `Items` come only from `read`, whose caller vouches for the names too.
            let name = root.child(unsafe { <&str>::read(given("a name"), item.name, ())? });
            #[cfg(feature = "autograd")]
            if let crate::state::Object::Optimizer(trainer) =
                given("an item").slot(item.handle)?.object()
            {
                return trainer.with_state(&mut |it| it.walk(&name, visitor));
            }
            visitor(&name, given("an item").tensor(item.handle)?)
        })
    }

    fn walk_mut(&mut self, root: &Name<'_>, visitor: &mut VisitorMut<'_, 'static>) -> Result {
        <&Self as Module<'static>>::walk_mut(&mut &*self, root, visitor)
    }

    fn set_training(&self, _: bool) {}
}

/// The part of the caller's buffer that is not written yet.
struct Buffer<'a>(&'a mut [MaybeUninit<u8>]);

impl Sink for Buffer<'_> {
    fn write(&mut self, bytes: &[u8]) -> formats::Result {
        self.reserve(bytes.len())?;
        if let Some(start) = self.0.split_off_mut(..bytes.len()) {
            start.write_copy_of_slice(bytes);
        }
        Ok(())
    }

    fn reserve(&mut self, len: usize) -> formats::Result {
        if len > self.0.len() {
            let error = error!(
                Argument,
                "the file has {} bytes, and the buffer {}",
                len,
                self.0.len()
            );
            return Err(error.into());
        }
        Ok(())
    }
}
