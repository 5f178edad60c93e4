//! Pooling, resizing, warping and layout changes against `f64` loops and finite differences.

use candle_core::Tensor;
use nextframe_kernels::*;
use nextframe_testing::*;
use proptest::prelude::*;

/// Builds `[planes, rows, columns]` from a function of the position.
fn image(
    planes: usize,
    [rows, columns]: [usize; 2],
    pixel: impl Fn(usize, usize, usize) -> f64,
) -> Vec<f64> {
    (0..planes * rows * columns)
        .map(|index| pixel(index / columns / rows, index / columns % rows, index % columns))
        .collect()
}

fn dims() -> impl Strategy<Value = [usize; 4]> {
    [1..3usize, 1..5usize, 1..20usize, 1..20usize]
}

fn check_pooling(dims: [usize; 4], kernel: usize, stride: usize) {
    let [batch, channels, height, width] = dims;
    let pooled = |values: &[f64], reduce: &dyn Fn(Vec<f64>) -> f64| {
        image(
            batch * channels,
            [height, width].map(|size| (size - kernel) / stride + 1),
            |plane, y, x| {
                reduce(image(1, [kernel; 2], |_, dy, dx| {
                    values[(plane * height + y * stride + dy) * width + x * stride + dx]
                }))
            },
        )
    };
    let inputs = [random(&dims, 1)];
    let mean = |window: Vec<f64>| window.iter().sum::<f64>() / window.len() as f64;
    let largest = |window: Vec<f64>| window.into_iter().fold(f64::MIN, f64::max);
    check_against_reference(
        &inputs,
        2e-6,
        |x| avg_pool2d(&x[0], kernel, stride).unwrap(),
        |x| pooled(&x[0], &mean),
    );
    check_against_reference(
        &inputs,
        2e-6,
        |x| max_pool2d(&x[0], kernel, stride).unwrap(),
        |x| pooled(&x[0], &largest),
    );
}

fn check_resizing(dims: [usize; 4], size: [usize; 2]) {
    let [batch, channels, height, width] = dims;
    let nearest = |values: &[Vec<f64>]| {
        image(batch * channels, size, |plane, y, x| {
            values[0][(plane * height + y * height / size[0]) * width + x * width / size[1]]
        })
    };
    let tent = |output: usize, outputs: usize, input: usize, inputs: usize| {
        let centre = (output as f64 + 0.5) * inputs as f64 / outputs as f64 - 0.5;
        (1.0 - (centre.clamp(0.0, inputs as f64 - 1.0) - input as f64).abs()).max(0.0)
    };
    let bilinear = |values: &[Vec<f64>]| {
        image(batch * channels, size, |plane, y, x| {
            let rows = (0..height)
                .map(|row| (row, tent(y, size[0], row, height)))
                .filter(|(_, weight)| *weight > 0.0);
            let pixels =
                rows.flat_map(|(row, weight)| (0..width).map(move |column| (row, column, weight)));
            pixels
                .map(|(row, column, weight)| {
                    weight
                        * tent(x, size[1], column, width)
                        * values[0][(plane * height + row) * width + column]
                })
                .sum()
        })
    };
    let run = |mode| move |x: &[Tensor]| resize(&x[0], size[0], size[1], mode).unwrap();
    check_against_reference(&[random(&dims, 1)], 2e-6, run(Interpolation::Nearest), nearest);
    check_against_reference(&[random(&dims, 1)], 2e-6, run(Interpolation::Bilinear), bilinear);
}

fn check_warp(dims: [usize; 4], reach: f32) {
    let [batch, channels, height, width] = dims;
    let keys = |distance: f64| match distance.abs() {
        d if d <= 1.0 => (1.25 * d - 2.25) * d * d + 1.0,
        d => -0.75 * (((d - 5.0) * d + 8.0) * d - 4.0),
    };
    let reference = |values: &[Vec<f64>]| {
        image(batch * channels, [height, width], |plane, y, x| {
            let shift =
                |axis: usize| values[1][((plane / channels * 2 + axis) * height + y) * width + x];
            let (x, y) = (x as f64 + shift(0), y as f64 + shift(1));
            let taps = image(1, [4, 4], |_, dy, dx| {
                let (column, row) = (x.floor() + dx as f64 - 1.0, y.floor() + dy as f64 - 1.0);
                let index = (plane * height + (row as usize).min(height - 1)) * width
                    + (column as usize).min(width - 1);
                keys(x - column) * keys(y - row) * values[0][index]
            });
            taps.iter().sum()
        })
    };
    let inputs = [random(&dims, 1), uniform((batch, 2, height, width), -reach, reach, 2)];
    check_against_reference(&inputs, 1e-5, |x| warp(&x[0], &x[1]).unwrap(), reference);
}

fn check_layouts(dims: [usize; 4]) {
    let transposed = |values: &[f64], [rows, columns]: [usize; 2]| {
        image(dims[0], [columns, rows], |image, column, row| {
            values[(image * rows + row) * columns + column]
        })
    };
    let inputs = [random(&dims, 1)];
    check_against_reference(
        &inputs,
        0.0,
        |x| channels_last(&x[0]).unwrap(),
        |x| transposed(&x[0], [dims[1], dims[2] * dims[3]]),
    );
    check_against_reference(
        &inputs,
        0.0,
        |x| channels_first(&x[0]).unwrap(),
        |x| transposed(&x[0], [dims[1] * dims[2], dims[3]]),
    );
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn pooling_matches_the_reference(dims in dims(), kernel in 1..5usize, stride in 1..4usize) {
        check_pooling(dims, kernel.min(dims[2]).min(dims[3]), stride);
    }

    #[test]
    fn resizing_matches_the_reference(dims in dims(), size in [1..30usize, 1..30usize]) {
        check_resizing(dims, size);
    }

    #[test]
    fn warping_matches_the_reference(dims in dims(), reach in 0.5..6f32) {
        check_warp([dims[0], dims[1], dims[2] + 3, dims[3] + 3], reach);
    }

    #[test]
    fn layout_changes_match_the_reference(dims in dims()) {
        check_layouts(dims);
    }
}

#[test]
fn images_split_over_many_tasks_match_the_reference() {
    let dims = [2, 19, 61, 83];
    check_pooling(dims, 2, 2);
    check_resizing(dims, [70, 31]);
    check_warp(dims, 3.0);
    check_layouts(dims);
}

#[test]
fn tanh_matches_the_reference() {
    let inputs = [uniform(40_003, -6.0, 6.0, 1)];
    check_against_reference(
        &inputs,
        1e-6,
        |x| tanh(&x[0]).unwrap(),
        |x| x[0].iter().map(|x| x.tanh()).collect(),
    );
}

#[test]
fn warping_by_nothing_is_exact_and_by_a_wild_flow_reads_the_border() {
    let (images, flow) = (random((1, 2, 5, 7), 1), random((1, 2, 5, 7), 2).zeros_like().unwrap());
    assert_eq!(values(&warp(&images, &flow).unwrap()), values(&images));
    let far = values(&warp(&images, &(&flow + 1e30).unwrap()).unwrap());
    assert_eq!(far[..35], [values(&images)[34]; 35]);
    assert!(
        values(&warp(&images, &(flow + f64::NAN).unwrap()).unwrap())
            .iter()
            .all(|value| value.is_nan())
    );
}

#[test]
fn bad_arguments_are_named() {
    let images = random((1, 1, 3, 8), 1);
    assert_error(avg_pool2d(&images, 4, 4), &["avg_pool2d", "4x4", "[1, 1, 3, 8]"]);
    assert_error(max_pool2d(&images, 2, 0), &["max_pool2d", "stride"]);
    assert_error(resize(&images, 0, 3, Interpolation::Nearest), &["resize", "0x3"]);
    assert_error(warp(&images, &images), &["warp", "[1, 2, 3, 8]"]);
    assert_error(channels_last(&random((3, 8), 1)), &["four axes"]);
    assert_error(channels_last(&random((0, 1, 3, 8), 1)), &["non-empty"]);
}
