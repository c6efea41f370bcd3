//! What the fuzz targets share.

#[path = "../../core/tests/pattern/model/mod.rs"]
pub mod model;

#[path = "../../formats/tests/formats/exercise.rs"]
pub mod formats;

#[path = "../../import/tests/tflite/exercise.rs"]
pub mod models;
