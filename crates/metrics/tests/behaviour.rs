//! Masks, totals, bounds and mistakes.

use candle_core::{DType, Tensor};
use ndarray::{Array2, Array3, s};
use nextframe_metrics::*;
use nextframe_testing::*;
use proptest::prelude::*;

const PRESETS: [Preset; 4] = [Preset::Wang, Preset::Skimage, Preset::Torchmetrics, Preset::Mathieu];

fn unit() -> Metrics<'static> {
    Metrics::new(1.0).unwrap()
}

fn pair(dims: &[usize]) -> [Tensor; 2] {
    let truth = uniform(dims, 0.2, 0.8, 1);
    [(&truth + uniform(dims, -0.2, 0.2, 2)).unwrap(), truth]
}

fn listed(scores: Scores) -> Vec<f64> {
    [scores.mse, scores.mae, scores.psnr, scores.ssim, scores.sharpness]
        .map(Option::unwrap)
        .to_vec()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn identical_frames_are_perfect_and_nothing_is_better(height in 11..30usize, width in 11..50usize, level in -2.0..2f32, noise in -8..0i32) {
        let truth = uniform((2, 3, height, width), level, level + 1e-3, 1);
        let near = (&truth + (random(truth.shape(), 2) * 10f64.powi(noise)).unwrap()).unwrap();
        for preset in PRESETS {
            let metrics = unit().preset(preset);
            prop_assert_eq!(metrics.ssim(&truth, &truth).unwrap(), [Some(1.0); 2]);
            prop_assert!(metrics.ssim(&near, &truth).unwrap().iter().all(|ssim| (-1.0..=1.0).contains(&ssim.unwrap())));
        }
        prop_assert_eq!(unit().psnr(&truth, &truth).unwrap(), [Some(f64::INFINITY); 2]);
    }

    /// A rectangle's scores are those of its crop, grown by the neighbours that each metric reads.
    #[test]
    fn a_mask_selects_pixels(top in 5..150usize, left in 5..20usize, height in 1..140usize, width in 1..30usize) {
        let [a, b] = pair(&[2, 300, 130]);
        let mut mask = Array2::from_elem((300, 130), false);
        mask.slice_mut(s![top..top + height, left..left + width]).fill(true);
        let crop = |before: usize, after: usize| [&a, &b].map(|x| {
            x.narrow(1, top - before, height + before + after).unwrap().narrow(2, left - before, width + before + after).unwrap()
        });
        let ([a0, b0], [a1, b1], [a5, b5]) = (crop(0, 0), crop(1, 0), crop(5, 5));
        let m = unit();
        let expected = [m.mse(&a0, &b0), m.mae(&a0, &b0), m.psnr(&a0, &b0), m.ssim(&a5, &b5), m.sharpness(&a1, &b1)];
        for preset in [Preset::Wang, Preset::Torchmetrics] {
            let got = listed(unit().preset(preset).mask(&mask).tally(&a, &b).unwrap()[0].scores());
            for (got, expected) in got.into_iter().zip(&expected) {
                assert_close("masked", &[got], &[expected.as_ref().unwrap()[0].unwrap()], 1e-6);
            }
        }
    }

    #[test]
    fn totals_are_the_same_for_any_batching_and_merge(batch in 1..8usize, split in 1..7usize) {
        let [a, b] = pair(&[7, 3, 2, 12, 14]);
        let totals = |samples: std::ops::Range<usize>, batch: usize| {
            let mut totals = Totals::new(3);
            for start in samples.clone().step_by(batch) {
                let [a, b] = [&a, &b].map(|x| x.narrow(0, start, batch.min(samples.end - start)).unwrap());
                totals.add(&unit().tally(&a, &b).unwrap()).unwrap();
            }
            totals
        };
        prop_assert_eq!(totals(0..7, batch), totals(0..7, 7));
        let mut merged = totals(0..split, batch);
        merged.merge(&totals(split..7, batch)).unwrap();
        for (merged, whole) in merged.scores().into_iter().zip(totals(0..7, 7).scores()) {
            prop_assert_eq!(merged.frames, 7);
            assert_close("merged", &listed(merged), &listed(whole), 1e-14);
        }
    }
}

#[test]
fn any_nonzero_mask_value_selects_and_an_empty_mask_gives_no_score() {
    let [a, b] = pair(&[2, 3, 12, 12]);
    let mask = Tensor::new(&[0u8, 255], a.device()).unwrap().reshape((2, 1, 1, 1)).unwrap();
    let tallies = unit().mask(&mask).tally(&a, &b).unwrap();
    assert_eq!(tallies[0].scores(), Scores::default());
    assert_eq!(tallies[1], unit().tally(&a, &b).unwrap()[1]);
    assert_eq!(unit().mask(&mask).psnr(&a, &b).unwrap()[0], None);
}

/// A frame whose PSNR is `decibels`.
fn frame(decibels: f64) -> Tally {
    let truth = Array2::<f64>::zeros((11, 11));
    unit().tally(&(&truth + 10f64.powf(-decibels / 20.0)), &truth).unwrap()[0]
}

fn total(clips: &[&[f64]]) -> Scores {
    let mut totals = Totals::new(1);
    for clip in clips {
        let mut worker = Totals::new(1);
        worker.add(&clip.iter().copied().map(frame).collect::<Vec<_>>()).unwrap();
        worker.end_clip();
        totals.merge(&worker).unwrap();
    }
    totals.scores()[0]
}

#[test]
fn exact_frames_and_clips_leave_a_total_finite() {
    const EXACT: f64 = f64::INFINITY;
    let psnr = |clips: &[&[f64]], expected: f64| {
        assert_close("psnr", &[total(clips).psnr.unwrap()], &[expected], 1e-6)
    };
    psnr(&[&[20.0, EXACT]], 20.0 + 10.0 * 2f64.log10());
    psnr(&[&[20.0, 20.0, 20.0], &[40.0], &[]], 30.0);
    psnr(&[&[EXACT], &[10.0], &[40.0]], 50.0);
    assert!(total(&[&[EXACT], &[22.0]]).psnr > total(&[&[120.0], &[20.0]]).psnr);
    assert_close(
        "frames",
        &[total(&[&[20.0, 20.0, 20.0], &[40.0]]).frame_psnr.unwrap()],
        &[25.0],
        1e-6,
    );
    assert_eq!(total(&[&[20.0, EXACT]]).frame_psnr, Some(EXACT));
    assert_eq!(total(&[&[EXACT], &[EXACT]]).psnr, Some(EXACT));
    assert_eq!(total(&[&[]]), Scores::default());
}

#[test]
fn mathieus_mask_blanks_pixels_and_drops_near_perfect_frames() {
    let [a, b] = pair(&[1, 3, 16, 16]);
    let (mathieu, mask) =
        (unit().preset(Preset::Mathieu), uniform((16, 16), 0.0, 1.0, 3).gt(0.7).unwrap());
    let [blank_a, blank_b] =
        [&a, &b].map(|x| x.broadcast_mul(&mask.to_dtype(DType::F32).unwrap()).unwrap());
    assert_eq!(
        mathieu.mask(&mask).tally(&a, &b).unwrap(),
        mathieu.tally(&blank_a, &blank_b).unwrap()
    );
    assert_eq!(mathieu.mask(&mask).psnr(&(&a + 1e-3).unwrap(), &a).unwrap(), [None]);
    assert_close("ceiling", &[mathieu.psnr(&a, &a).unwrap()[0].unwrap()], &[88.1308], 1e-6);
}

#[test]
fn half_types_score_as_their_values() {
    for dtype in [DType::F16, DType::BF16] {
        let halves = pair(&[1, 3, 20, 20]).map(|x| x.to_dtype(dtype).unwrap());
        let floats = halves.each_ref().map(|x| x.to_dtype(DType::F32).unwrap());
        assert_eq!(
            unit().tally(&halves[0], &halves[1]).unwrap(),
            unit().tally(&floats[0], &floats[1]).unwrap()
        );
    }
}

#[test]
fn a_nan_or_infinity_anywhere_is_an_error() {
    let (clean, nothing) = (Array3::<f32>::zeros((1, 12, 19)), Array2::<u8>::zeros((12, 19)));
    for (place, value) in
        [([0, 0, 0], f32::NAN), ([0, 11, 18], f32::NAN), ([0, 5, 3], f32::INFINITY)]
    {
        let mut broken = clean.clone();
        broken[place] = value;
        for metrics in PRESETS.map(|preset| unit().preset(preset)) {
            assert_error(metrics.ssim(&broken, &clean), &["NaN", "frame 0"]);
            assert_error(metrics.sharpness(&clean, &broken), &["NaN"]);
            assert_error(metrics.mask(&nothing).psnr(&broken, &broken), &["NaN"]);
        }
    }
}

#[test]
fn mistakes_are_named() {
    let [a, b] = pair(&[2, 2, 10, 12]);
    assert_error(Metrics::default().psnr(&a, &b), &["data range"]);
    assert_error(Metrics::new(-1.0), &["data range"]);
    assert_error(unit().psnr(&a, &b.to_dtype(DType::U8).unwrap()), &["both floats"]);
    assert_error(
        unit().mse(&a, &b.narrow(0, 0, 1).unwrap()),
        &["[2, 2, 10, 12]", "[1, 2, 10, 12]"],
    );
    assert_error(unit().mask(&random((2, 10, 12), 1)).mse(&a, &b), &["mask", "[2, 10, 12]"]);
    assert_error(unit().ssim(&a, &b), &["11x11 window"]);
    assert_error(unit().preset(Preset::Mathieu).psnr(&a, &b), &["grey or RGB"]);
    assert_error(unit().mse(&random(5, 1), &random(5, 1)), &["height, width"]);
    assert_error(Totals::new(2).add(&[Tally::default()]), &["1 frames", "2 steps"]);
    assert_error(Totals::new(2).merge(&Totals::new(3)), &["2 and 3"]);
    assert_eq!(unit().psnr(&random((0, 1, 4, 4), 1), &random((0, 1, 4, 4), 1)).unwrap(), []);
}
