//! Every metric beside the same formula in stock candle operations.
//!
//! Names are `METRIC/HOW/SHAPE`. HOW is `f32`, `u8`, `masked`, or `stock` for the baseline.

use candle_core::{DType, Result, Tensor};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use nextframe::metrics::Metrics;
use nextframe_benches::{SHAPES, label, stock};
use nextframe_testing::{assert_close, uniform, values};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Scores = nextframe::metrics::Result<Vec<Option<f64>>>;

fn time(
    criterion: &mut Criterion,
    name: &str,
    ours: fn(&Metrics, &Tensor, &Tensor) -> Scores,
    stock: fn(&Tensor, &Tensor) -> Result<Tensor>,
) {
    let inputs = |shape: [usize; 4]| {
        let a = uniform(&shape, 0.1, 0.9, 1);
        [(&a + uniform(&shape, -0.1, 0.1, 2)).unwrap(), a]
    };
    let ([a, b], unit) = (inputs(SHAPES[0]), Metrics::new(1.0).unwrap());
    let scores: Vec<_> = ours(&unit, &a, &b).unwrap().into_iter().flatten().collect();
    assert_close(name, &scores, &values(&stock(&a, &b).unwrap()), 1e-4);

    let mut group = nextframe_benches::group(criterion, name, 0.5);
    for shape in SHAPES {
        group.throughput(Throughput::Elements(shape.iter().product::<usize>() as u64));
        // Made on first use, so that a filtered run does not pay for them.
        let inputs = std::cell::LazyCell::new(|| {
            let floats = inputs(shape);
            let bytes = floats
                .each_ref()
                .map(|floats| (floats * 255.0).unwrap().to_dtype(DType::U8).unwrap());
            let masked = unit
                .mask(&uniform((shape[0], 1, shape[2], shape[3]), 0.0, 1.0, 3).gt(0.5).unwrap());
            (floats, bytes, masked)
        });
        for how in ["f32", "u8", "masked", "stock"] {
            group.bench_function(BenchmarkId::new(how, label(shape)), |bencher| {
                let ([a, b], [a_bytes, b_bytes], masked) = &*inputs;
                match how {
                    "f32" => bencher.iter(|| ours(&unit, a, b).unwrap()),
                    "u8" => bencher.iter(|| ours(&Metrics::default(), a_bytes, b_bytes).unwrap()),
                    "masked" => bencher.iter(|| ours(masked, a, b).unwrap()),
                    _ => bencher.iter(|| stock(a, b).unwrap()),
                }
            });
        }
    }
}

fn frame_means(values: Result<Tensor>) -> Result<Tensor> {
    values?.flatten_from(1)?.mean(1)
}

fn decibels(errors: Result<Tensor>) -> Result<Tensor> {
    frame_means(errors)?.log()? * (-10.0 / std::f64::consts::LN_10)
}

fn metrics(criterion: &mut Criterion) {
    time(
        criterion,
        "mse-metric",
        |m, a, b| m.mse(a, b),
        |a, b| frame_means(stock::power(a, b, 2.0)),
    );
    time(criterion, "mae", |m, a, b| m.mae(a, b), |a, b| frame_means(stock::power(a, b, 1.0)));
    time(criterion, "psnr", |m, a, b| m.psnr(a, b), |a, b| decibels(stock::power(a, b, 2.0)));
    time(
        criterion,
        "sharpness",
        |m, a, b| m.sharpness(a, b),
        |a, b| decibels(stock::edge_error(a, b)),
    );
    time(criterion, "ssim", |m, a, b| m.ssim(a, b), |a, b| frame_means(stock::ssim(a, b)));
}

criterion_group!(benches, metrics);
criterion_main!(benches);
