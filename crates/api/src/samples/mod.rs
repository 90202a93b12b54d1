//! The sample products of `flashmart seed`, in English and Chinese, and their pictures.

pub mod pictures;
pub mod products;
