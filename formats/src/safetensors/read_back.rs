//! Loading a file that comes in pieces, into a module like the one that wrote it.

use demitasse_core::Tensor;
use demitasse_nn::Module;

use super::write::{each_by_size, write_header};
use crate::elements::{BLOCK, Block, each_block};
use crate::modules::each;
use crate::sink::Output;
use crate::transfer::Pass;
use crate::{Result, Sink};

type Read<'a> = dyn FnMut(&mut [u8]) -> Result + 'a;

/// Loads what [`write`](super::write()) wrote, from a source that is not in memory, such as serial
/// flash. The file has `len` bytes, and `read` fills a slice with the next of them.
///
/// It keeps no header, so the module must have the writer's names, dims and dtypes, in the same
/// order. Any other file is a `NotFound` error. Only a failure of `read` among the tensors' values,
/// or a bool that is neither 0 nor 1, leaves the module changed.
pub fn read_back<'c>(
    len: usize,
    mut read: impl FnMut(&mut [u8]) -> Result,
    module: &(impl Module<'c> + ?Sized),
) -> Result {
    read_file(len, &mut read, &module).map_err(|error| error.during(&"load"))
}

fn read_file(len: usize, read: &mut Read<'_>, module: &dyn Module<'_>) -> Result {
    check_file(len, read, module)?;
    each(module, &mut |_, tensor| Ok(tensor.prepare_write()?))?;
    [Pass::Rehearse, Pass::Write]
        .into_iter()
        .try_for_each(|pass| each_by_size(module, &mut |_, tensor| fill(read, tensor, pass)))
}

/// Writes the module's own header against the file's, so an error names the tensor that differs.
fn check_file(len: usize, read: &mut Read<'_>, module: &dyn Module<'_>) -> Result {
    let mut header_len = [0; 8];
    let left = len.checked_sub(8).ok_or_else(other_tensors)?;
    read(&mut header_len)?;
    let mut file = Comparison { read, left };
    let mut expected = Output::new(&mut file);
    write_header(&mut expected, module, &[])?;
    expected.spaces(expected.len.next_multiple_of(8) - expected.len)?;
    let is_header_alike = u64::from_le_bytes(header_len) == expected.len as u64;
    each(module, &mut |_, tensor| {
        expected.count(tensor.numel() * tensor.dtype().size())
    })?;
    (is_header_alike && expected.len == left)
        .then_some(())
        .ok_or_else(other_tensors)
}

/// Takes only the bytes that come next in the file.
struct Comparison<'a, 'r> {
    read: &'a mut Read<'r>,
    left: usize,
}

impl Sink for Comparison<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> Result {
        bytes.iter().try_for_each(|&expected| {
            self.left = self.left.checked_sub(1).ok_or_else(other_tensors)?;
            let mut found = [0];
            (self.read)(&mut found)?;
            (found == [expected])
                .then_some(())
                .ok_or_else(other_tensors)
        })
    }
}

fn other_tensors() -> crate::Error {
    fault!(
        NotFound,
        "the saved tensors differ in their names, dims, dtypes or order"
    )
}

fn fill(read: &mut Read<'_>, tensor: &Tensor<'_>, pass: Pass) -> Result {
    let (mut block, size) = (Block([0; 8 * BLOCK]), tensor.dtype().size());
    each_block(&tensor.pattern().reduced_in_order(), BLOCK, &mut |piece| {
        let bytes = block.0.get_mut(..piece.numel() * size).unwrap_or_default();
        if pass == Pass::Write {
            read(bytes)?;
            if cfg!(target_endian = "big") {
                bytes.chunks_mut(size).for_each(<[u8]>::reverse);
            }
        }
        // A new base is untracked, so the write is not recorded.
        pass.store(&tensor.detach_as(piece)?, bytes)
    })
}
