//! Results on one thread and on 64.

use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use nextframe::kernels::{backward, seeded_var_builder};
use nextframe::losses::{LpGdl, SsimLoss};
use nextframe::lstm::{EncoderConfig, EncoderDecoder, EncoderDecoderConfig, FrameFormat};
use nextframe::metrics::Metrics;
use nextframe::multiscale::{Discriminator, DiscriminatorConfig, Generator, GeneratorConfig};
use nextframe_testing::*;

#[track_caller]
fn assert_alike(tolerance: f64, work: impl Fn() -> Vec<Tensor> + Sync) {
    let [one, many] = [1, 64].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(&work)
    });
    for (index, (one, many)) in one.iter().zip(&many).enumerate() {
        assert_close(format!("result {index}"), &values(many), &values(one), tolerance);
    }
}

/// A model's output, and the gradients of its squares in name order.
fn with_gradients(output: impl Fn(VarBuilder) -> Tensor) -> Vec<Tensor> {
    let vars = VarMap::new();
    let output = output(seeded_var_builder(&vars, 0, DType::F32, &Device::Cpu));
    let gradients = backward(&output.sqr().unwrap()).unwrap();
    let vars: std::collections::BTreeMap<_, _> = vars.data().lock().unwrap().drain().collect();
    vars.values().filter_map(|var| gradients.get(var).cloned()).chain([output]).collect()
}

#[test]
fn both_multi_scale_networks_differ_only_by_rounding() {
    let context = uniform((4, 4, 3, 32, 32), 0.0, 1.0, 1);
    assert_alike(2e-5, || {
        with_gradients(|vb| {
            let generator = Generator::new(GeneratorConfig::narrow(), vb.pp("g")).unwrap();
            let judge = Discriminator::new(DiscriminatorConfig::narrow(), [5, 3, 32, 32], vb);
            let futures = generator.forward_scales(&context, None).unwrap();
            Tensor::cat(&judge.unwrap().forward(&context, &futures).unwrap(), 0).unwrap()
        })
    });
}

#[test]
fn lstms_differ_only_by_rounding() {
    let frames = uniform((40, 3, 1, 16, 16), 0.0, 1.0, 1);
    for encoder in [EncoderConfig::dense(&[200, 70]), EncoderConfig::convolutional(&[24], 2)] {
        assert_alike(2e-5, || {
            with_gradients(|vb| {
                let config = EncoderDecoderConfig::composite(encoder.clone());
                let model = EncoderDecoder::new(FrameFormat::new(&[1, 16, 16]), config, vb);
                model.unwrap().forward(&frames, &frames).unwrap().future.unwrap()
            })
        });
    }
}

#[test]
fn flow_losses_and_metrics_do_not_differ() {
    let wide = uniform((1, 3, 200, 303), 0.0, 1.0, 1);
    let [a, b] = [0, 3].map(|left| wide.narrow(3, left, 300).unwrap());
    assert_alike(0.0, || {
        let ssim = Metrics::new(1.0).unwrap().ssim(&a, &b).unwrap()[0].unwrap();
        vec![
            nextframe::flow::dense_flow(&a, &b).unwrap(),
            LpGdl::new(1.0, 1).unwrap().value_and_gradient(&a, &b).unwrap().1,
            SsimLoss::new(1.0).unwrap().value_and_gradient(&a, &b).unwrap().1,
            Tensor::new(ssim, &Device::Cpu).unwrap(),
        ]
    });
}
