//! The workloads that are timed beside PyTorch and OpenCV.

use candle_core::{DType, Device, IndexOp, Tensor};
use candle_nn::{Optimizer, VarMap};
use criterion::{Bencher, Criterion, criterion_group, criterion_main};
use nextframe::data::{Clip, ReadOptions};
use nextframe::kernels::seeded_var_builder;
use nextframe::losses::{BceWithLogits, Combined, LpGdl, Reduction};
use nextframe::lstm::{
    EncoderConfig, EncoderDecoder, EncoderDecoderConfig, FrameFormat, LstmConfig,
};
use nextframe::metrics::Metrics;
use nextframe::multiscale::{Generator, GeneratorConfig, pyramid};
use nextframe::train::{Adam, AdamConfig};
use nextframe::{LstmArchitecture, Model, Predictor, frames_to_tensor};
use nextframe_testing::uniform;

fn pixels(shape: &[usize], seed: u64) -> Tensor {
    uniform(shape, 0.0, 1.0, seed)
}

fn loss(bencher: &mut Bencher, shape: [usize; 4]) {
    let (prediction, target) = (pixels(&shape, 1), pixels(&shape, 2));
    let loss = LpGdl::new(1.0, 1).unwrap().reduction(Reduction::Sum);
    bencher.iter(|| loss.value_and_gradient(&prediction, &target).unwrap());
}

fn ssim(bencher: &mut Bencher) {
    let ([a, b], metrics) =
        ([1, 2].map(|seed| pixels(&[64, 3, 240, 320], seed)), Metrics::new(1.0).unwrap());
    bencher.iter(|| metrics.ssim(&a, &b).unwrap());
}

fn flow(bencher: &mut Bencher) {
    let clip = Clip::open(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/footage/plant"),
        &ReadOptions::default(),
    );
    let frames = frames_to_tensor(&clip.unwrap().read().unwrap(), &Device::Cpu).unwrap();
    let [previous, last] = [0, 1].map(|time| frames.i((.., time)).unwrap());
    bencher.iter(|| nextframe::flow::extrapolate(&previous, &last).unwrap());
}

fn generator(config: GeneratorConfig) -> (Generator, VarMap) {
    let vars = VarMap::new();
    (Generator::new(config, seeded_var_builder(&vars, 0, DType::F32, &Device::Cpu)).unwrap(), vars)
}

fn adam(vars: &VarMap) -> Adam {
    Adam::new(vars.all_vars(), AdamConfig { learning_rate: 1e-4, ..Default::default() }).unwrap()
}

fn weights(vars: &VarMap) -> impl Iterator<Item = (String, Tensor)> + use<> {
    vars.data().lock().unwrap().clone().into_iter().map(|(name, var)| (name, var.into_inner()))
}

fn train(bencher: &mut Bencher, config: GeneratorConfig, batch: usize) {
    let (generator, vars) = generator(config);
    let mut adam = adam(&vars);
    let (context, target) = (pixels(&[batch, 4, 3, 32, 32], 1), pixels(&[batch, 1, 3, 32, 32], 2));
    let loss = Combined { reduction: Reduction::Sum, ..Default::default() };
    bencher.iter(|| {
        let predictions = generator.forward_scales(&context, None).unwrap();
        let terms = loss
            .forward(&predictions, &pyramid(&target, predictions.len()).unwrap(), None)
            .unwrap();
        adam.backward_step(&terms.total).unwrap();
    });
}

fn predict(bencher: &mut Bencher) {
    let (_, vars) = generator(GeneratorConfig::paper());
    let model = Model::new(GeneratorConfig::paper(), weights(&vars), &Device::Cpu).unwrap();
    let context = pixels(&[1, 4, 3, 240, 320], 1);
    bencher.iter(|| model.predict(&context, 1).unwrap());
}

/// Ten frames, in which 5% of the pixels are lit, as in Moving MNIST.
fn digits(batch: usize, seed: u64) -> Tensor {
    let shape = [batch, 10, 1, 64, 64];
    let lit = pixels(&shape, !seed).lt(0.05).unwrap().to_dtype(DType::F32).unwrap();
    (pixels(&shape, seed) * lit).unwrap()
}

fn composite(units: usize) -> (LstmArchitecture, EncoderDecoder, VarMap) {
    let lstm = EncoderDecoderConfig::composite(EncoderConfig::new(LstmConfig::pytorch(&[units])));
    let (frames, vars) = (FrameFormat::new(&[1, 64, 64]), VarMap::new());
    let vb = seeded_var_builder(&vars, 0, DType::F32, &Device::Cpu);
    let model = EncoderDecoder::new(frames.clone(), lstm.clone(), vb).unwrap();
    (LstmArchitecture { frames_in: 10, frames_out: 10, frames, percepts: None, lstm }, model, vars)
}

fn lstm_train(units: usize, batch: usize) -> impl FnMut() {
    let (_, model, vars) = composite(units);
    let (mut adam, loss) = (adam(&vars), BceWithLogits::new().reduction(Reduction::Sum));
    let (past, future) = (digits(batch, 1), digits(batch, 2));
    move || {
        let decoded = model.forward(&past, &future).unwrap();
        let [reconstruction, future] = [(decoded.reconstruction, &past), (decoded.future, &future)]
            .map(|(logits, truth)| loss.forward(&logits.unwrap(), truth).unwrap());
        adam.backward_step(&(reconstruction + future).unwrap()).unwrap();
    }
}

fn lstm_predict() -> impl FnMut() -> Tensor {
    let ((architecture, _, vars), past) = (composite(2048), digits(1, 1));
    let model = Model::new(architecture, weights(&vars), &Device::Cpu).unwrap();
    move || model.predict(&past, 10).unwrap()
}

/// criterion calls its closure for every sample, and these models take seconds to build.
fn built_once<Step: FnMut() -> T, T>(build: impl Fn() -> Step) -> impl FnMut(&mut Bencher) {
    let mut step = None;
    move |bencher| bencher.iter(step.get_or_insert_with(&build))
}

fn workloads(criterion: &mut Criterion) {
    let mut group = nextframe_benches::group(criterion, "cpu-f32", 3.0);
    group.bench_function("loss-small", |bencher| loss(bencher, [8, 3, 32, 32]));
    group.bench_function("loss-large", |bencher| loss(bencher, [64, 3, 240, 320]));
    group.bench_function("ssim", ssim);
    group.bench_function("flow", flow);
    group.bench_function("gen-train", |bencher| train(bencher, GeneratorConfig::paper(), 8));
    group.bench_function("gen-train-narrow", |bencher| {
        train(bencher, GeneratorConfig::narrow(), 16)
    });
    group.bench_function("gen-predict", predict);
    group.bench_function("lstm-train", built_once(|| lstm_train(2048, 80)));
    group.bench_function("lstm-train-small", built_once(|| lstm_train(512, 32)));
    group.bench_function("lstm-predict", built_once(lstm_predict));
}

criterion_group!(benches, workloads);
criterion_main!(benches);
