//! One decoder for each kind of clip.

pub(crate) mod array;
pub(crate) mod images;
pub(crate) mod npy;
pub(crate) mod video;
