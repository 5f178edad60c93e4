//! The flow baseline against OpenCV's DIS, on the same frames and under the same mask.

use std::sync::Mutex;

use candle_core::{DType, Device, Tensor};
use nextframe::data::{ReadOptions, find_clips};
use nextframe::{Evaluation, OpticalFlow, Predictor, Result};
use nextframe_testing::*;

/// Plays back another program's predictions, one for each window.
struct Recording(Mutex<std::vec::IntoIter<Tensor>>);

impl Predictor for Recording {
    fn context_frames(&self) -> usize {
        4
    }

    fn predict_next(&self, _: &Tensor) -> Result<Tensor> {
        let bytes = self.0.lock().unwrap().next().unwrap();
        Ok((bytes.to_dtype(DType::F32)? / 255.0)?.unsqueeze(0)?)
    }
}

#[test]
#[ignore = "needs ffmpeg, outside footage, and OpenCV's predictions for it"]
fn our_flow_predicts_as_well_as_opencvs() {
    let clips = find_clips(real_data("lists/ucf-test.txt"), &ReadOptions::default()).unwrap();
    let cases = References::Large.cases("opencv");
    let frames = clips.iter().flat_map(|clip| {
        let predictions = &cases[clip.path().file_stem().unwrap().to_str().unwrap()]["predictions"];
        predictions.chunk(predictions.dim(0).unwrap(), 0).unwrap()
    });
    let opencv = Recording(Mutex::new(frames.collect::<Vec<_>>().into_iter()));
    let mut evaluation = Evaluation::new(vec![&OpticalFlow, &opencv], 1, 3, &Device::Cpu).unwrap();
    clips.iter().for_each(|clip| assert_eq!(evaluation.add_clip(clip).unwrap(), None));
    assert_eq!(opencv.0.lock().unwrap().len(), 0);
    let rows = evaluation.rows();
    for (ours, theirs) in rows.iter().zip(&rows[2..]) {
        let (region, [ours, theirs]) =
            (ours.region, [ours, theirs].map(|row| row.scores.psnr.unwrap()));
        println!("{region:?}: {ours:.3} dB, and OpenCV {theirs:.3}");
        assert!((theirs - 0.1..theirs + 1.0).contains(&ours));
    }
}
