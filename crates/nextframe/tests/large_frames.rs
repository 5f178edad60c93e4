//! Peak memory on a large frame. It is one test, since the allocator counts for the whole process.

use candle_core::{DType, Device};
use nextframe::kernels::seeded_var_builder;
use nextframe::multiscale::{Generator, GeneratorConfig};
use nextframe::{Model, Predictor};
use nextframe_testing::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

#[test]
#[ignore = "takes a minute"]
fn the_papers_generator_predicts_1080p_within_1_5_gb() {
    let (vars, config) = (candle_nn::VarMap::new(), GeneratorConfig::paper());
    Generator::new(config.clone(), seeded_var_builder(&vars, 0, DType::F32, &Device::Cpu)).unwrap();
    let weights = vars
        .data()
        .lock()
        .unwrap()
        .drain()
        .map(|(name, var)| (name, var.into_inner()))
        .collect::<Vec<_>>();
    let model = Model::new(config, weights, &Device::Cpu).unwrap();
    let context = uniform((1, 4, 3, 1080, 1920), 0.0, 1.0, 1);
    let frame = model.predict(&context, 1).unwrap();
    println!("{} bytes", ALLOCATOR.peak_usage());
    assert!(ALLOCATOR.peak_usage() < 1_500_000_000);

    // A strip is cut into other bands, and its first columns are out of reach of its right edge.
    let strip = model.predict(&context.narrow(4, 0, 128).unwrap(), 1).unwrap();
    let [frame, strip] = [frame, strip].map(|pixels| values(&pixels.narrow(4, 0, 32).unwrap()));
    assert_close("the left edge", &strip, &frame, 1e-5);
}
