//! The operations that everything else, backward included, is built from.

mod accumulate;
mod adam;
mod address;
mod composite;
mod copy;
mod create;
mod host;
mod transfer;
mod unpack;
mod views;

pub(crate) use accumulate::{ADD_PRODUCT, ADD_TO};
pub(crate) use copy::COPY;
