//! ONNX models: against ONNX Runtime and PyTorch, and files that are unusual or hostile.

#[path = "../tflite/heap.rs"]
mod heap;
mod writer;

mod bytes;
mod disputed;
mod files;
mod graphs;
mod oracle;
mod refusals;
mod training;
