//! Pretrained ResNets against timm, and the cache. They download the weights.

use candle_core::Device;
use nextframe::data::{Clip, ClipWriter, Depth, Frame, ReadOptions};
use nextframe::{Percepts, tensor_to_frame};
use nextframe_testing::*;

#[test]
#[ignore = "needs NEXTFRAME_TEST_REFERENCES and the Hugging Face Hub"]
fn percepts_match_timms() {
    for (name, case) in References::Large.cases("percepts") {
        let frames = (case["frames"].to_dtype(candle_core::DType::F32).unwrap() / 255.0)
            .unwrap()
            .chunk(2, 0)
            .unwrap();
        let frames = frames.iter().map(|frame| Ok(tensor_to_frame(frame, Depth::U8).unwrap()));
        let got = Percepts::new(&name, &Device::Cpu).unwrap().of_frames(frames).unwrap();
        let (got, expected) = (
            got.iter().map(|&value| value.into()).collect::<Vec<f64>>(),
            values(&case["percepts"]),
        );
        println!("{name}: {:.1e}", relative_error(&got, &expected));
        assert_close(name, &got, &expected, 1e-4);
    }
}

#[test]
#[ignore = "needs the Hugging Face Hub"]
fn the_cache_serves_a_clip_until_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (path, cache) = (folder.path().join("clip.npy"), folder.path().join("cache"));
    let percepts = Percepts::new("resnet18", &Device::Cpu).unwrap().cached_in(&cache);
    let write = |grey: u8| {
        let mut writer = ClipWriter::create(&path, 1).unwrap();
        writer.push(&Frame::from(ndarray::Array3::from_elem((20, 30, 1), grey))).unwrap();
        writer.finish().unwrap();
    };
    let read = || {
        percepts.of_clip(&Clip::open(&path, &ReadOptions::default()).unwrap()).unwrap().window(0..1)
    };
    write(0);
    let (black, entry) = (read(), cache.read_dir().unwrap().next().unwrap().unwrap().path());
    let written = entry.metadata().unwrap().modified().unwrap();
    assert_eq!((read(), entry.metadata().unwrap().modified().unwrap()), (black.clone(), written));
    std::fs::write(&entry, "damaged").unwrap();
    assert_eq!(read(), black);
    write(255);
    assert_ne!(read(), black);
}
