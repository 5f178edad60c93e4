//! Loading footage and drawing patches from it.

use std::collections::BTreeSet;

use ndarray::{Array3, Array4, Axis};
use nextframe_data::*;
use nextframe_testing::assert_error;

/// Each pixel holds its time, row and column.
fn labelled(times: std::ops::Range<usize>, side: usize) -> Vec<Frame> {
    times
        .map(|time| {
            Array3::from_shape_fn((side, side, 3), |(y, x, c)| [time, y, x][c] as u8).into()
        })
        .collect()
}

fn sampler(runs: Vec<Vec<Frame>>, sampling: Sampling, seed: u64) -> Result<PatchSampler> {
    let clips = runs.into_iter().enumerate().map(|(index, run)| (format!("clip {index}"), run));
    PatchSampler::new(clips.collect(), 2, 1, sampling, seed)
}

fn pixels(sampler: &mut PatchSampler, step: u64, index: usize) -> Array4<f32> {
    sampler.at(step, 8, 0..8).unwrap().sample(index).unwrap().pixels()
}

const ANYWHERE: Sampling =
    Sampling { patch: 8, motion: 0.0, unfiltered: 0.0, flip: true, even: false, recolour: false };

#[test]
fn a_patch_depends_only_on_the_seed_the_step_and_the_index() {
    let [mut a, mut again, mut other] =
        [1, 1, 2].map(|seed| sampler(vec![labelled(0..30, 40)], ANYWHERE, seed).unwrap());
    let first = pixels(&mut a, 5, 3);
    (0..9).for_each(|step| drop(pixels(&mut again, step, 0)));
    assert_eq!(pixels(&mut again, 5, 3), first);
    for (step, index) in [(5, 4), (6, 3), (3, 5)] {
        assert_ne!(pixels(&mut a, step, index), first);
    }
    assert_ne!(pixels(&mut other, 5, 3), first);
}

#[test]
fn patches_are_consecutive_frames_of_one_clip_in_every_orientation() {
    let mut sampler =
        sampler(vec![labelled(0..4, 9), labelled(100..104, 12)], ANYWHERE, 0).unwrap();
    let (mut starts, mut orientations) = (BTreeSet::new(), BTreeSet::new());
    for step in 0..200 {
        let pixels = pixels(&mut sampler, step, 0).mapv(|value| (value * 255.0).round() as i32);
        let (start, down, across) = (
            pixels[[0, 0, 0, 0]],
            pixels[[0, 1, 1, 0]] - pixels[[0, 1, 0, 0]],
            pixels[[0, 2, 0, 1]] - pixels[[0, 2, 0, 0]],
        );
        for ((time, channel, y, x), &value) in pixels.indexed_iter() {
            assert_eq!(
                value - pixels[[0, channel, 0, 0]],
                [time as i32, down * y as i32, across * x as i32][channel]
            );
        }
        starts.insert(start);
        orientations.insert([down, across]);
    }
    assert_eq!(starts, [0, 1, 100, 101].into());
    assert_eq!(orientations, [[1, 1], [1, -1], [-1, 1], [-1, -1]].into());
}

#[test]
fn patches_are_drawn_where_things_move() {
    let flickering = |time: usize| {
        Array3::from_shape_fn(
            (64, 64, 1),
            |(y, x, _)| if y < 24 && x < 24 { 90 * time as u8 } else { 0 },
        )
        .into()
    };
    let moving = |motion| {
        let mut sampler =
            sampler(vec![(0..3).map(flickering).collect()], Sampling { motion, ..ANYWHERE }, 0)
                .unwrap();
        (0..100).filter(|&step| pixels(&mut sampler, step, 0).sum() > 0.0).count()
    };
    assert!(moving(0.03) == 100 && moving(0.0) < 35);
}

#[test]
fn an_even_search_does_not_favour_lively_clips() {
    let run =
        |step: u8| (0..5).map(|time| Array3::from_elem((9, 9, 1), step * time).into()).collect();
    let calm = |even| {
        let mut sampler =
            sampler(vec![run(1), run(50)], Sampling { motion: 0.03, even, ..ANYWHERE }, 0).unwrap();
        (0..200).filter(|&step| pixels(&mut sampler, step, 0)[[2, 0, 0, 0]] < 0.1).count()
    };
    assert!(calm(false) == 0 && (80..120).contains(&calm(true)));
}

#[test]
fn recolouring_treats_a_window_and_its_guide_alike() {
    let frames = vec![Frame::from(Array3::from_shape_fn((8, 8, 3), |(.., c)| 10 * c as u8)); 3];
    let mut sampler =
        sampler(vec![frames.clone()], Sampling { recolour: true, ..ANYWHERE }, 0).unwrap();
    let colour = |step| {
        let patches = sampler.at(step, 1, 0..1).unwrap();
        let patch = patches.sample(0).unwrap();
        assert_eq!(patch.pixels_of(&frames).unwrap(), patch.pixels());
        [0, 1, 2].map(|channel| (patch.pixels()[[2, channel, 0, 0]] * 255.0).round() as u8)
    };
    let colours: BTreeSet<_> = (0..40).map(colour).collect();
    assert_eq!(colours, [[0, 10, 20], [20, 10, 0], [255, 245, 235], [235, 245, 255]].into());
}

#[test]
fn mixed_clips_are_widened_or_left_out_with_the_reason() {
    let grey = vec![Frame::from(Array3::from_elem((9, 9, 1), 51u8)); 50];
    let mut mixed =
        sampler(vec![grey, labelled(0..3, 9), labelled(0..2, 9), labelled(0..3, 7)], ANYWHERE, 0)
            .unwrap();
    assert_eq!(pixels(&mut mixed, 0, 0).index_axis(Axis(0), 0), Array3::from_elem((3, 8, 8), 0.2));
    let left_out: Vec<_> = mixed.left_out().iter().map(ToString::to_string).collect();
    assert!(
        left_out.len() == 2
            && left_out[0].starts_with("clip 2: too few")
            && left_out[1].starts_with("clip 3: it is 7x7"),
        "{left_out:?}"
    );

    assert_eq!(
        sampler(vec![labelled(0..3, 7)], ANYWHERE, 0)
            .map(|mut small| pixels(&mut small, 0, 0).dim())
            .unwrap(),
        (3, 3, 7, 7)
    );
    assert_error(
        sampler(vec![labelled(0..2, 9)], ANYWHERE, 0),
        &["clip 0", "has 2", "3 are needed"],
    );
    assert_error(
        sampler(
            vec![labelled(0..3, 9), vec![Array3::<u8>::zeros((9, 9, 2)).into(); 3]],
            ANYWHERE,
            0,
        ),
        &["clip 1 has 2 channels"],
    );
}
