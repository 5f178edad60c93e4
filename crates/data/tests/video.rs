//! Video through ffmpeg, and real files of every kind.

use std::path::Path;

use ndarray::Array3;
use nextframe_data::*;
use nextframe_testing::{assert_error, real_data};

fn open(path: &Path) -> Clip {
    Clip::open(path, &ReadOptions::default()).unwrap()
}

fn mean_difference(a: &Frame, b: &Frame) -> f32 {
    (a.to_planes() - b.to_planes()).abs().mean().unwrap()
}

fn write(path: &Path, [height, width]: [usize; 2]) -> Vec<Frame> {
    let frame = |time: usize| {
        Frame::from(Array3::from_shape_fn((height, width, 3), |(y, x, c)| {
            [200 - 4 * time, 20 + y, 60 + x][c] as u8
        }))
    };
    let (frames, mut writer) = (
        (0..40).map(frame).collect::<Vec<_>>(),
        ClipWriter::create(path, 40).unwrap().frame_rate(30000.0 / 1001.0),
    );
    frames.iter().for_each(|frame| writer.push(frame).unwrap());
    writer.finish().unwrap();
    frames
}

#[test]
#[ignore = "needs ffmpeg"]
fn written_video_keeps_its_frames_size_colour_and_rate() {
    let folder = tempfile::tempdir().unwrap();
    for ending in ["mp4", "mkv", "mov", "webm", "avi"] {
        for size in [[48, 64], [41, 63]] {
            let path = folder.path().join(format!("-a é:%d.{ending}"));
            let (written, read) = (write(&path, size), open(&path).read().unwrap());
            assert_eq!(read.len(), written.len(), "{ending}");
            assert!(
                read.iter().zip(&written).all(|(a, b)| mean_difference(a, b) < 0.01),
                "{ending}"
            );
            assert!((open(&path).frame_rate().unwrap().unwrap() - 29.97).abs() < 1e-3, "{ending}");
        }
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn truncated_and_false_videos_are_reported() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.mp4", "a.mkv", "a.avi", "a.webm"] {
        let path = folder.path().join(name);
        write(&path, [96, 128]);
        let bytes = std::fs::read(&path).unwrap();
        for damaged in [&bytes[..bytes.len() * 3 / 4], b"not a video"] {
            std::fs::write(&path, damaged).unwrap();
            assert_error(open(&path).read(), &[name, "damaged"]);
        }
    }
}

#[test]
#[ignore = "needs ffmpeg and outside footage"]
fn real_clips_have_their_known_lengths_and_sizes() {
    for (name, count, dim) in [
        ("clips/realshort.mp4", 36, (240, 320, 3)),
        ("clips/carphone_pristine.mp4", 120, (144, 176, 3)),
        ("clips/vtest_first100.avi", 100, (576, 768, 3)),
        ("formats/png/basn0g16.png", 1, (32, 32, 1)),
        ("formats/png/basi6a16.png", 1, (32, 32, 3)),
    ] {
        let frames = open(&real_data(name)).read().unwrap();
        assert_eq!((frames.len(), frames[0].dim()), (count, dim), "{name}");
    }
    assert_eq!(
        open(&real_data("formats/gif/gifplayer-muybridge.gif"))
            .frames()
            .unwrap()
            .map(Result::unwrap)
            .count(),
        380
    );
    for (rotation, dim) in
        [(0, (320, 568, 3)), (90, (568, 320, 3)), (180, (320, 568, 3)), (270, (568, 320, 3))]
    {
        assert_eq!(
            open(&real_data(&format!("formats/video/video_{rotation}.mov"))).read().unwrap()[0]
                .dim(),
            dim
        );
    }
}

#[test]
#[ignore = "needs ffmpeg and outside footage"]
fn every_sample_of_the_action_data_sets_decodes() {
    for (folder, count) in [("ucf101", 46), ("hmdb51", 8), ("kth", 1)] {
        let clips = find_clips(real_data(folder), &ReadOptions::default()).unwrap();
        assert_eq!(clips.len(), count);
        let footage = Footage::open(&clips, 0).unwrap();
        assert_eq!(
            PatchSampler::new(footage, 4, 1, Sampling::default(), 0).unwrap().left_out(),
            []
        );
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn animated_images_in_a_tree_are_clips_of_their_own() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.png", "b.apng"] {
        let mut ffmpeg = std::process::Command::new("ffmpeg");
        ffmpeg.args("-v error -f lavfi -i testsrc=s=32x24 -frames:v 3 -f apng".split(' '));
        assert!(ffmpeg.arg(folder.path().join(name)).status().unwrap().success());
    }
    let clips = find_clips(folder.path(), &ReadOptions::default()).unwrap();
    assert_eq!(clips.iter().map(|clip| clip.read().unwrap().len()).collect::<Vec<_>>(), [3, 3]);
}
