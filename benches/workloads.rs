//! The workloads that have a target against PyTorch and OpenCV.

use criterion::{Criterion, criterion_group, criterion_main};
use nextframe_benches::Row;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORKLOADS: [(&str, &str); 10] = [
    ("loss-small", "loss 8x3x32x32 name=l1+gdl"),
    ("loss-large", "loss 64x3x240x320 name=l1+gdl"),
    ("ssim", "metric 64x3x240x320 name=ssim"),
    ("flow", "flow 1x3x240x320"),
    ("gen-train", "generator 8x3x32x32 model=paper train"),
    ("gen-train-narrow", "generator 16x3x32x32 model=narrow train"),
    ("gen-predict", "generator 1x3x240x320 model=paper"),
    ("lstm-train", "lstm 80x1x64x64 units=2048 train"),
    ("lstm-train-small", "lstm 32x1x64x64 units=512 train"),
    ("lstm-predict", "lstm 1x1x64x64 units=2048"),
];

fn workloads(criterion: &mut Criterion) {
    let mut group = nextframe_benches::group(criterion, "cpu-f32", 3.0);
    for (name, row) in WORKLOADS {
        // criterion calls its closure for every sample, and some models take seconds to build.
        let mut step = None;
        group.bench_function(name, |bencher| {
            bencher.iter(step.get_or_insert_with(|| Row::parse(row).build()))
        });
    }
}

criterion_group!(benches, workloads);
criterion_main!(benches);
