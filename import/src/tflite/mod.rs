//! Reads `.tflite` models.
//!
//! `flat` and `schema` read the file, `tensors` turns its tensors into values, and `table` says how
//! each operator becomes nodes. Where TFLite Micro and LiteRT differ, the first is followed.

mod flat;
mod names;
mod schema;
mod tensors;

mod lowering;
mod variables;

mod blocks;
mod indexes;
mod layers;
mod lstm;
mod maps;
mod shapes;
mod slices;

mod reading;
mod table;

pub(crate) use reading::read;
pub(crate) use table::operators;
