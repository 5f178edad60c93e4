//! Peak memory. It is one test, since the allocator counts for the whole process.

use candle_core::DType;
use nextframe::kernels::cpu::Scratch;
use nextframe::losses::{Loss, LpGdl, SsimLoss};
use nextframe::metrics::Metrics;
use nextframe::multiscale::GeneratorConfig;
use nextframe::{Model, kernels::seeded_var_builder, multiscale::Generator, rollout};
use nextframe_testing::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

fn extra_bytes<T>(work: impl FnOnce() -> T) -> usize {
    let before = ALLOCATOR.current_usage();
    ALLOCATOR.reset_peak_usage();
    work();
    ALLOCATOR.peak_usage() - before
}

#[test]
fn memory_grows_only_with_the_result() {
    // Each thread has working rows of its own, so their number is fixed here.
    rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap().install(|| {
        a_loss_needs_one_gradient(LpGdl::new(1.0, 1).unwrap());
        a_loss_needs_one_gradient(SsimLoss::new(1.0).unwrap());
        a_metric_does_not_grow_with_the_batch();
        a_rollout_does_not_grow_with_the_horizon();
        working_memory_does_not_pile_up_as_sizes_grow();
    });
}

fn a_loss_needs_one_gradient<Kind>(loss: Loss<Kind>) {
    let contiguous = uniform((32, 3, 240, 320), 0.0, 1.0, 1);
    let strided = uniform((32, 240, 320, 3), 0.0, 1.0, 2).permute((0, 3, 1, 2)).unwrap();
    let loss = loss.weights(&uniform((32, 1, 240, 320), 0.0, 1.0, 3));
    let (extra, gradient) = (
        extra_bytes(|| loss.value_and_gradient(&strided, &contiguous).unwrap()),
        4 * strided.elem_count(),
    );
    println!("value and gradient: {extra} bytes, for a gradient of {gradient}");
    assert!(extra < gradient + (2 << 20));
}

fn a_metric_does_not_grow_with_the_batch() {
    for batch in [4, 64] {
        let [a, b] = [1, 2].map(|seed| {
            uniform((batch, 240, 320, 3), 0.0, 255.0, seed)
                .to_dtype(DType::U8)
                .unwrap()
                .permute((0, 3, 1, 2))
                .unwrap()
        });
        let extra = extra_bytes(|| Metrics::default().mask(&a).tally(&a, &b).unwrap());
        println!("metrics at batch {batch}: {extra} bytes");
        assert!(extra < 2 << 20);
    }
}

fn a_rollout_does_not_grow_with_the_horizon() {
    let (vars, config, context) = (
        candle_nn::VarMap::new(),
        GeneratorConfig::guided(),
        uniform((1, 4, 3, 48, 64), 0.0, 1.0, 1),
    );
    Generator::new(config.clone(), seeded_var_builder(&vars, 0, DType::F32, context.device()))
        .unwrap();
    let weights =
        vars.data().lock().unwrap().clone().into_iter().map(|(name, var)| (name, var.into_inner()));
    let model = Model::new(config, weights, context.device()).unwrap();
    let [_, short, long] = [10, 10, 200].map(|horizon| {
        extra_bytes(|| {
            rollout(&model, &context).unwrap().take(horizon).for_each(|frame| drop(frame.unwrap()))
        })
    });
    assert!(long < short + (2 << 20), "{short} bytes for 10 frames, {long} for 200");
}

fn working_memory_does_not_pile_up_as_sizes_grow() {
    drop(Scratch::new(1 << 24));
    let extra = extra_bytes(|| (0..100).for_each(|step| drop(Scratch::new((1 << 20) + 16 * step))));
    assert!(extra < 3 * (4 << 20), "{extra} bytes");
}
