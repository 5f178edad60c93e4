//! What the benchmarks share. See `docs/performance.md` for how to run them.

pub mod stock;

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};

/// Keeps freed pages, as the PyTorch peer's allocator does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Batches from training patches to 1080p, as `[batch, channel, height, width]`.
pub const SHAPES: [[usize; 4]; 3] = [[8, 3, 32, 32], [8, 3, 240, 320], [2, 3, 1080, 1920]];

/// A shape as it appears in a benchmark's name, such as `8x3x32x32`.
pub fn label(shape: [usize; 4]) -> String {
    shape.map(|size| size.to_string()).join("x")
}

/// A group that suits both microseconds and seconds: ten samples in about `seconds`.
pub fn group<'a>(
    criterion: &'a mut Criterion,
    name: &str,
    seconds: f64,
) -> BenchmarkGroup<'a, WallTime> {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    let (mut group, time) = (criterion.benchmark_group(name), Duration::from_secs_f64(seconds));
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .warm_up_time(time / 3)
        .measurement_time(time);
    group
}
