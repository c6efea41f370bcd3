//! A module's tensors as the state. They are kept as a safetensors file, which any host can read.

use demitasse_formats::{Result, Sink, safetensors};
use demitasse_nn::Module;

use crate::journal::Writer;
use crate::{Flash, Store};

impl<F: Flash> Store<F> {
    /// Saves the module's tensors. After an error, this save or the one before it loads.
    pub fn save<'c>(&mut self, module: &(impl Module<'c> + ?Sized)) -> Result {
        let len = safetensors::size(module, &[])?;
        self.save_with(len, |writer| safetensors::write(writer, module).map(drop))
    }

    /// Copies the last save into the module's tensors, or gives `false` if nothing was saved.
    ///
    /// State of another model, or with other names, dims or dtypes or in another order, is a
    /// `NotFound` error. Of the errors, only [`Interrupted`](crate::Error::Interrupted), whose kind
    /// is `Io`, leaves a tensor changed.
    pub fn load<'c>(&mut self, module: &(impl Module<'c> + ?Sized)) -> Result<bool> {
        self.load_with(|reader| {
            safetensors::read_back(reader.left(), |bytes| Ok(reader.read(bytes)?), module)
        })
    }
}

impl Sink for Writer<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> Result {
        Ok(Writer::write(self, bytes)?)
    }
}
