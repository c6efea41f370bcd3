//! Where written bytes go.

use demitasse_core::pattern::Pattern;
use demitasse_core::{Tensor, with_element};

use crate::Result;
use crate::elements::{each_run, to_bytes};

/// Takes a file's bytes, in order: a buffer, a file system, a serial port.
///
/// `&mut [u8]` is one, and so are `Vec<u8>`, `NewFile` and `IoSink` with the feature `std`.
///
/// ```
/// use demitasse::formats::{Result, Sink, npy};
///
/// struct Checksum(u8);
///
/// impl Sink for Checksum {
///     fn write(&mut self, bytes: &[u8]) -> Result {
///         self.0 = bytes.iter().fold(self.0, |sum, byte| sum ^ byte);
///         Ok(())
///     }
/// }
///
/// let len = npy::write(&mut Checksum(0), &demitasse::context().ones([3])?)?;
/// assert_eq!(len, 140);
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
pub trait Sink {
    /// Takes all of `bytes`. To fail, convert an error such as `error!(Io, "the card is full")`.
    fn write(&mut self, bytes: &[u8]) -> Result;

    /// Is told that `len` bytes follow, before the first of them, so that it can refuse while
    /// nothing has changed. Text in an archive comes unannounced.
    fn reserve(&mut self, len: usize) -> Result {
        let _ = len;
        Ok(())
    }
}

impl<S: Sink + ?Sized> Sink for &mut S {
    fn write(&mut self, bytes: &[u8]) -> Result {
        S::write(self, bytes)
    }

    fn reserve(&mut self, len: usize) -> Result {
        S::reserve(self, len)
    }
}

/// The slice shrinks to the part that is not written yet.
impl Sink for &mut [u8] {
    fn write(&mut self, bytes: &[u8]) -> Result {
        self.reserve(bytes.len())?;
        if let Some(start) = self.split_off_mut(..bytes.len()) {
            start.copy_from_slice(bytes);
        }
        Ok(())
    }

    fn reserve(&mut self, len: usize) -> Result {
        if len > self.len() {
            return Err(fault!(
                OutOfMemory,
                "{} bytes to write, {} free: enlarge the buffer",
                len,
                self.len()
            ));
        }
        Ok(())
    }
}

/// Writes the parts of a file, and counts them. With no sink it only counts.
#[derive(Default)]
pub(crate) struct Output<'a> {
    sink: Option<&'a mut dyn Sink>,
    pub len: usize,
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self {
            sink: Some(sink),
            len: 0,
        }
    }

    /// Runs `write` twice: to find faults and the length, and then for real.
    pub fn announced(&mut self, write: &dyn Fn(&mut Output<'_>) -> Result) -> Result<usize> {
        let mut counter = Output::default();
        write(&mut counter)?;
        if let Some(sink) = &mut self.sink {
            sink.reserve(counter.len)?;
        }
        write(self)?;
        Ok(counter.len)
    }

    pub fn count(&mut self, len: usize) -> Result {
        let sum = self.len.checked_add(len);
        self.len = sum.ok_or_else(|| fault!(Overflow, "the file overflows the address space"))?;
        Ok(())
    }

    #[inline(never)]
    pub fn bytes(&mut self, bytes: &[u8]) -> Result {
        self.count(bytes.len())?;
        self.sink.as_mut().map_or(Ok(()), |sink| sink.write(bytes))
    }

    pub fn text(&mut self, text: &str) -> Result {
        self.bytes(text.as_bytes())
    }

    /// In decimal, without the formatting code that firmware has no room for.
    pub fn number(&mut self, number: usize) -> Result {
        if number >= 10 {
            self.number(number / 10)?;
        }
        self.bytes(&[b'0' + (number % 10) as u8])
    }

    pub fn numbers(&mut self, numbers: &[usize], separator: &str) -> Result {
        numbers.iter().enumerate().try_for_each(|(i, &number)| {
            self.text(if i > 0 { separator } else { "" })?;
            self.number(number)
        })
    }

    pub fn spaces(&mut self, count: usize) -> Result {
        (0..count).try_for_each(|_| self.text(" "))
    }

    /// The elements that `pattern` picks from a tensor's memory, in C order.
    pub fn elements(&mut self, tensor: &Tensor<'_>, pattern: &Pattern, big_endian: bool) -> Result {
        let size = tensor.dtype().size();
        if self.sink.is_none() {
            check_readable(tensor)?;
            return self.count(pattern.numel() * size);
        }
        let mut write = |bytes: &[u8]| {
            if big_endian == cfg!(target_endian = "big") {
                return self.bytes(bytes);
            }
            let mut swapped = [0; 64];
            bytes.chunks(swapped.len()).try_for_each(|run| {
                let swapped = &mut swapped[..run.len()];
                swapped.copy_from_slice(run);
                swapped.chunks_mut(size).for_each(<[u8]>::reverse);
                self.bytes(swapped)
            })
        };
        with_element!(tensor.dtype(), T => {
            each_run::<T>(tensor, pattern, &mut |run| write(to_bytes(run)))
        })
    }
}

/// Finds an ended loan or a broken gradient, and allocates nothing.
pub(crate) fn check_readable(tensor: &Tensor<'_>) -> Result {
    let first = Pattern::new(&[], &[], tensor.pattern().offset())?;
    with_element!(tensor.dtype(), T => each_run::<T>(tensor, &first, &mut |_| Ok(())))
}
