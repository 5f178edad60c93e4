//! What every fused CPU kernel in nextframe is launched with.
//!
//! This module is for writing kernels. Programs that only call them do not need it.

mod graph;
mod scratch;
mod simd;
mod storage;

pub use graph::attach_backward;
pub use scratch::Scratch;
pub use simd::{Chunk, Row, vectorized};
pub use storage::{Floats, TASK_LEN, chunk_len, fill_chunks, is_fused, read, tensor, write};
