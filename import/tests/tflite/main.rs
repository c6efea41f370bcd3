//! `.tflite` files, and what a `Model` does with either format.
//!
//! `generate.py` and `gradients.py` wrote the two sets of cases. To play others, put files of the same
//! names in the folder `$TFLITE_CASES`.

mod cases;
mod exercise;
mod heap;
mod writer;

mod oracle;
mod refusals;
mod running;
mod state;
mod training;
