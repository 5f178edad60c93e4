//! One decoder for each kind of clip.

pub(crate) mod array;
pub(crate) mod images;
pub(crate) mod member;
mod npy;
mod truncation;
pub(crate) mod video;
