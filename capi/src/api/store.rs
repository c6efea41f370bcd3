//! Learned state in flash, through the caller's driver.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use demitasse::store::{Error, Flash, FlashError, Store};
use demitasse::{Result, error};

use super::safetensors::{Items, reporting};
use crate::boundary::arguments::{Argument, Given, Pointed};

pub type ReadFlash = unsafe extern "C" fn(*mut c_void, u32, *mut c_void, usize) -> c_int;
pub type WriteFlash = unsafe extern "C" fn(*mut c_void, u32, *const c_void, usize) -> c_int;
pub type EraseFlash = unsafe extern "C" fn(*mut c_void, u32) -> c_int;

types! {
    /// A partition of NOR flash, and its driver. Each callback returns 0 once its work is done, or else
    /// has failed. It is given whole, aligned words within one sector.
    struct Driver as dmt_flash {
        /// The partition's first address, as the callbacks take it, and its length: two or more sectors.
        start: u32,
        bytes: u32,
        /// The least that can be both read and written: a power of two, up to 512.
        word_bytes: u32,
        /// What is erased at once.
        sector_bytes: u32,
        /// May fail on a word whose write or erase was cut, as flash with ECC does.
        read: Option<ReadFlash>,
        /// Gets a word once between erases, and crosses no multiple of 256 bytes unless a word does.
        write: Option<WriteFlash>,
        /// Erases the sector that starts at `address`.
        erase: Option<EraseFlash>,
        /// Is passed to the callbacks.
        user: *mut c_void,
        /// Room for later fields. Leave it zero.
        reserved: [usize; 4],
    };
    /// Keeps one model's state in flash. After a power cut, the last save or the one before it loads.
    /// It serves one call at a time, of any context, and needs no release. Do not move or copy it.
    struct Room as dmt_store {
        opaque: [u64; 16],
    };
}

calls! {
    state;

    /// Sets up `store`, which keeps the callbacks and `user`. It does not touch the flash. `model` is any
    /// bytes that tell this model from others, such as a name and a version, or its frozen weights.
    fn dmt_store_open(flash: Pointed<Driver>, model[bytes]: &[u8], store: NonNull<Room>) {
        let Pointed(flash) = flash;
        let partition = flash.start..flash.start.wrapping_add(flash.bytes);
        let opened = Opened {
            tag: tag_of(store),
            store: Store::new(Callbacks::of(&flash)?, partition, model).map_err(Error::cause)?,
        };
        // SAFETY: the caller's struct can be written, and is large and aligned enough.
        unsafe { store.cast().write(opened) };
        Ok(())
    }

    /// Saves the items. After a failure, this save or the one before it loads.
    fn dmt_store_save(store: &mut Store<Callbacks>, items[count]: Items<'_>) {
        reporting(state, || store.save(&items))
    }

    /// Overwrites the items from the last save, and tells whether there was one. State of another model,
    /// or with other names, dims, dtypes or order, gives DMT_NOT_FOUND. Only DMT_IO can leave them changed.
    fn dmt_store_load(store: &mut Store<Callbacks>, items[count]: Items<'_>) -> found: bool {
        reporting(state, || store.load(&items))
    }

    /// As dmt_store_save, for plain bytes.
    fn dmt_store_save_bytes(store: &mut Store<Callbacks>, data[bytes]: &[u8]) {
        store.save_bytes(&[data]).map_err(Error::cause)
    }

    /// As dmt_store_load, for plain bytes, on which no tensor is borrowed. A save of another length gives
    /// DMT_NOT_FOUND.
    fn dmt_store_load_bytes(store: &mut Store<Callbacks>, data[bytes]: &mut [MaybeUninit<u8>]) -> found: bool {
        // SAFETY: the bytes may be uninitialised, but the store reads none that it has not written.
        let data = unsafe { data.assume_init_mut() };
        store.load_bytes(&mut [data]).map_err(Error::cause)
    }
}

/// What a `dmt_store` holds.
struct Opened {
    tag: usize,
    store: Store<Callbacks>,
}

const _: () = assert!(size_of::<Opened>() <= size_of::<Room>());
const _: () = assert!(align_of::<Opened>() <= align_of::<Room>());

/// It depends on the address, since a store and its copy could write the same word.
fn tag_of(room: NonNull<Room>) -> usize {
    room.addr().get() ^ 0x5354_4F52
}

impl Argument for &mut Store<Callbacks> {
    type Raw = *mut Room;
    type Len = ();

    unsafe fn read(given: Given, room: *mut Room, (): ()) -> Result<Self> {
        let room = given.address(room)?;
        let opened = room.cast::<Opened>().as_ptr();
        // SAFETY: the struct is readable, and only `dmt_store_open` writes that tag, with a store.
        unsafe {
            match (*opened).tag == tag_of(room) {
                true => Ok(&mut (*opened).store),
                false => Err(error!(Argument, "the store was moved, or never opened")),
            }
        }
    }
}

/// A [`Driver`] that has been checked.
pub struct Callbacks {
    word_bytes: u32,
    sector_bytes: u32,
    read: ReadFlash,
    write: WriteFlash,
    erase: EraseFlash,
    user: *mut c_void,
}

impl Callbacks {
    fn of(flash: &Driver) -> Result<Self> {
        let (Some(read), Some(write), Some(erase)) = (flash.read, flash.write, flash.erase) else {
            return Err(error!(Argument, "the flash needs all three callbacks"));
        };
        if flash.reserved != [0; 4] {
            return Err(error!(
                Unsupported,
                "the flash sets a field that this library lacks"
            ));
        }
        Ok(Self {
            word_bytes: flash.word_bytes,
            sector_bytes: flash.sector_bytes,
            read,
            write,
            erase,
            user: flash.user,
        })
    }
}

impl Flash for Callbacks {
    fn word_size(&self) -> usize {
        self.word_bytes as usize
    }

    fn sector_size(&self) -> usize {
        self.sector_bytes as usize
    }

    fn end(&self) -> usize {
        usize::MAX
    }

    fn read_words(&mut self, address: u32, bytes: &mut [u8]) -> Result<(), FlashError> {
        // SAFETY: the caller of `dmt_store_open` vouches for the callback and for `user`.
        outcome(unsafe { (self.read)(self.user, address, bytes.as_mut_ptr().cast(), bytes.len()) })
    }

    fn write_words(&mut self, address: u32, bytes: &[u8]) -> Result<(), FlashError> {
        // SAFETY: as for reading.
        outcome(unsafe { (self.write)(self.user, address, bytes.as_ptr().cast(), bytes.len()) })
    }

    fn erase_sector(&mut self, address: u32) -> Result<(), FlashError> {
        // SAFETY: as for reading.
        outcome(unsafe { (self.erase)(self.user, address) })
    }
}

fn outcome(code: c_int) -> Result<(), FlashError> {
    (code == 0).then_some(()).ok_or(FlashError)
}
