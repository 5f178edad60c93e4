//! Moving MNIST and its files.

use std::io::Write;

use flate2::write::GzEncoder;
use ndarray::Array4;
use nextframe_data::*;
use nextframe_testing::*;

fn idx(count: u32, pixels: &[u8]) -> Vec<u8> {
    [[0x803, count, 28, 28].map(u32::to_be_bytes).as_flattened(), pixels].concat()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Clips of squares, with these greys to choose from.
fn squares(greys: &[u8], count: usize, motion: Motion) -> MovingMnist {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        idx(greys.len() as u32, &greys.iter().flat_map(|&grey| [grey; 784]).collect::<Vec<_>>()),
    )
    .unwrap();
    MovingMnist::new(Digits::read(&file).unwrap(), count, motion, 3).unwrap()
}

/// The top left corner of what is lit, in each frame.
fn corners(clip: &Array4<f32>) -> Vec<[f64; 2]> {
    let corner =
        |frame: ndarray::ArrayView3<f32>| frame.iter().position(|&pixel| pixel > 0.0).unwrap();
    clip.outer_iter()
        .map(corner)
        .map(|index| [index / 64, index % 64].map(|at| at as f64))
        .collect()
}

#[test]
fn digits_move_at_their_speed_stay_whole_and_turn_at_the_walls() {
    let actions = Motion::ACTIONS.map(|(_, motion)| motion);
    let diagonal = |speed: f64| [speed / 2f64.sqrt(); 2];
    let expected = [[0.0, 1.8], [0.0, 5.4], [1.8, 0.0], [5.4, 0.0], diagonal(1.8), diagonal(5.4)];
    for (motion, speeds) in actions.into_iter().zip(expected) {
        let clip = squares(&[255], 1, motion).pixels(0, 0, 400);
        assert_eq!(clip.sum(), 400.0 * 784.0);
        for (axis, speed) in speeds.into_iter().enumerate() {
            let places: Vec<_> = corners(&clip).iter().map(|corner| corner[axis]).collect();
            let is_free = |pair: &&[f64]| pair[1] > 0.0 && pair[1] < 36.0;
            assert!(
                places
                    .windows(2)
                    .filter(is_free)
                    .all(|pair| ((pair[1] - pair[0]).abs() - speed).abs() < 1.0 + 1e-9)
            );
            assert_eq!(places.contains(&0.0) && places.contains(&36.0), speed > 0.0);
        }
    }
}

#[test]
fn the_standard_motion_goes_every_way_at_one_speed() {
    let (clips, mut quadrants, mut speeds) =
        (squares(&[255], 1, Motion::STANDARD), [0; 4], Vec::new());
    for index in 0..2000 {
        let path = corners(&clips.pixels(0, index, 3));
        let [down, across] = [0, 1].map(|axis| (path[2][axis] - path[0][axis]) / 2.0);
        if path[0].iter().all(|at| (8.0..28.0).contains(at)) {
            speeds.push(down.hypot(across));
            quadrants[2 * usize::from(down > 0.0) + usize::from(across > 0.0)] += 1;
        }
    }
    assert_close("speed", &[speeds.iter().sum::<f64>() / speeds.len() as f64], &[3.6], 0.02);
    assert!(quadrants.iter().all(|&count| count > speeds.len() / 6), "{quadrants:?}");
}

#[test]
fn overlap_takes_the_brighter_and_a_clip_depends_on_its_place_alone() {
    let clips = squares(&[51, 102], 5, Motion::STANDARD);
    assert!(clips.pixels(0, 0, 20).iter().all(|pixel| [0.0, 0.2, 0.4].contains(pixel)));
    assert_eq!(clips.sample(4, 2, 20)[..5], clips.sample(4, 2, 5));
    assert!(
        clips.sample(4, 2, 5) != clips.sample(4, 3, 5)
            && clips.sample(4, 2, 5) != clips.sample(5, 2, 5)
    );
    assert_error(
        MovingMnist::new(Digits::drawn(1, 0), 0, Motion::STANDARD, 0),
        &["digits", "got 0"],
    );
}

#[test]
fn idx_files_read_alike_plain_or_gzipped_and_damage_is_named() {
    let (folder, digits) = (tempfile::tempdir().unwrap(), Digits::drawn(12, 0));
    let bytes = idx(12, digits.images().as_slice().unwrap());
    assert_error(Digits::mnist(&folder), &["train-images-idx3-ubyte.gz"]);
    std::fs::write(folder.path().join("train-images.idx3-ubyte"), &bytes).unwrap();
    std::fs::write(folder.path().join("t10k-images-idx3-ubyte.gz"), gzipped(&bytes)).unwrap();
    assert!(Digits::mnist(&folder).unwrap().iter().all(|read| read.images() == digits.images()));

    let labels = [[0x801u32, 12].map(u32::to_be_bytes).as_flattened(), &[0; 12]].concat();
    for (name, bytes, word) in [
        ("short", bytes[..500].to_vec(), "truncated"),
        ("short.gz", gzipped(&bytes)[..500].to_vec(), "truncated"),
        ("huge", idx(u32::MAX, &[]), "truncated"),
        ("empty", idx(0, &[]), "0 images"),
        ("misnamed", gzipped(&bytes), ".gz"),
        ("labels", labels, "not an IDX file of byte images"),
    ] {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        assert_error(Digits::read(folder.path().join(name)), &[name, word]);
    }
}

#[test]
#[ignore = "needs NEXTFRAME_TEST_DATA"]
fn real_mnist_has_its_known_sizes_and_mean() {
    let [train, test] = Digits::mnist(real_data("mnist")).unwrap();
    assert_eq!([train.images().dim(), test.images().dim()], [(60_000, 28, 28), (10_000, 28, 28)]);
    let mean =
        train.images().iter().map(|&pixel| f64::from(pixel) / 255.0).sum::<f64>() / 47_040_000.0;
    assert_close("mean", &[mean], &[0.1307], 1e-3);
}
