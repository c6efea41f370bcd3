//! Choosing what to train, and keeping what was learned.

use std::path::Path;

use demitasse_core::{DType, Tensor};
use demitasse_formats::{Checkpoint, safetensors};
use demitasse_nn::Module;

use super::loading::Model;
use super::names;
use crate::description::Weight;
use crate::error::Result;
use crate::graph::{Id, Purpose, Source};
use crate::value::Encoding;

impl<'c> Model<'c> {
    /// Makes one weight trainable, and gives its tensor. Make the optimiser afterwards.
    ///
    /// A quantised or 16-bit weight that stands for f32 becomes those numbers. An int8 layer rounds
    /// them to levels in each call, at the scales that it had. A buffer of real numbers, such as a
    /// single number, becomes a parameter.
    pub fn unfreeze_weight(&mut self, name: &str) -> Result<Tensor<'c>> {
        let id = self.find_weight(name)?;
        let reals = self.reals(id)?;
        self.train_as(vec![(id, reals)])?;
        Ok(self.tensor(id).clone())
    }

    /// As [`unfreeze_weight`](Self::unfreeze_weight), for all the weights that pass a test or, on an
    /// error, none. Gives their number.
    pub fn unfreeze_where(&mut self, mut test: impl FnMut(&Weight) -> bool) -> Result<usize> {
        let chosen = self
            .graph
            .ids()
            .filter(|&id| Weight::of(&self.graph, id).is_some_and(|it| test(&it)));
        let reals: Vec<_> = chosen
            .map(|id| Ok((id, self.reals(id)?)))
            .collect::<Result<_>>()?;
        let count = reals.len();
        self.train_as(reals).map(|()| count)
    }

    /// As [`unfreeze_weight`](Self::unfreeze_weight), for all the weights that a pattern names, and
    /// gives their names. In a pattern `*` stands for any text, the word `biases` names every bias, and
    /// `head` the weights of the [head](Self::head). If it names none, the error gives the nearest.
    pub fn unfreeze_matching(&mut self, pattern: &str) -> Result<Vec<String>> {
        let (head, mut chosen) = (self.head().weights, Vec::new());
        self.unfreeze_where(|weight| {
            let is_chosen = match pattern {
                "biases" => weight.is_bias,
                "head" => head.contains(weight),
                _ => names::matches(pattern, &weight.name),
            };
            chosen.extend(is_chosen.then(|| weight.name.clone()));
            is_chosen
        })?;
        if chosen.is_empty() {
            let lack = match pattern {
                "biases" => Some("has no bias that can be trained"),
                "head" => Some("has no last layer whose weights can be trained"),
                _ => None,
            };
            lack.map_or(Ok(()), |lack| Err(fault!(NotFound, "the model {lack}")))?;
            // A buffer can be had by its whole name.
            self.find_weight(pattern).map_err(|error| {
                fault!(
                    NotFound,
                    "{error}. In a name * stands for any text, and \"biases\" names every bias"
                )
            })?;
            self.unfreeze_weight(pattern)?;
            chosen.push(pattern.into());
        }
        Ok(chosen)
    }

    /// Saves as safetensors the weights that have been made trainable, and any new last layer, even
    /// if they have been frozen since.
    pub fn save_learned(&self, path: impl AsRef<Path>) -> Result {
        let is_learned = |name: &str| {
            self.graph
                .find(name)
                .is_some_and(|id| self.learned.contains(&id))
        };
        let learned =
            self.only(|name, tensor| tensor.requires_grad() || is_learned(&name.to_string()));
        Ok(safetensors::save(path, &learned)?)
    }

    /// Loads what [`save_learned`](Self::save_learned) wrote, and unfreezes those weights. If a last
    /// layer was replaced then, replace it again first, and make the optimiser afterwards. On an
    /// error nothing changes.
    pub fn load_learned(&mut self, path: impl AsRef<Path>) -> Result {
        let (path, mut new) = (path.as_ref(), Vec::new());
        let checkpoint = Checkpoint::open(path)?;
        for name in checkpoint.names() {
            let id = self
                .find_weight(name)
                .map_err(|error| error.in_file(path))?;
            let loaded = self.reals(id)?.zeros_like()?;
            checkpoint.get(name)?.copy_into(&loaded)?;
            new.push((id, loaded));
        }
        self.train_as(new)
    }

    fn find_weight(&self, name: &str) -> Result<Id> {
        let is_constant = |&id: &Id| {
            self.graph[id]
                .purpose()
                .is_some_and(|it| it != Purpose::State)
        };
        let id = self.graph.find(name).filter(is_constant);
        id.ok_or_else(|| {
            let weights = (self.graph.slots.iter())
                .filter(|it| matches!(it.purpose(), Some(Purpose::Weight | Purpose::Bias)));
            match names::nearest(name, weights.map(|it| it.name.as_str())).as_str() {
                "" => fault!(NotFound, "the model has no weight \"{name}\""),
                near => fault!(
                    NotFound,
                    "the model has no weight \"{name}\": the nearest are {near}"
                ),
            }
        })
    }

    fn reals(&self, id: Id) -> Result<Tensor<'c>> {
        let (slot, tensor) = (&self.graph[id], self.tensor(id));
        let dtype = if slot.encoding == Encoding::Plain {
            tensor.dtype()
        } else {
            DType::F32
        };
        ensure!(
            dtype.is_float(),
            DType,
            "\"{}\" is {dtype} with no scale, so it cannot be trained",
            slot.name
        );
        slot.encoding.decode(tensor)
    }

    /// Puts tensors of real numbers in the weights' places and tracks them: all, or none.
    fn train_as(&mut self, new: Vec<(Id, Tensor<'c>)>) -> Result {
        let frozen: Vec<_> = new
            .iter()
            .map(|it| &it.1)
            .filter(|it| !it.requires_grad())
            .collect();
        let tracked = frozen
            .iter()
            .try_for_each(|tensor| tensor.require_grad().map(drop));
        tracked.inspect_err(|_| frozen.iter().for_each(|tensor| tensor.untrack()))?;
        for (id, tensor) in new {
            if self.graph[id].purpose() == Some(Purpose::Buffer) {
                self.graph[id].source = Source::Held(Purpose::Weight);
            }
            self.held[id.0] = Some(tensor);
            self.learned.insert(id);
        }
        Ok(())
    }
}
