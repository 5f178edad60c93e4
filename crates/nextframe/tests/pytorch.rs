//! The generator's loss, gradients and Adam steps against PyTorch in `f64`, from the same weights.

use candle_core::{DType, Device, Tensor};
use candle_nn::{Optimizer, VarBuilder, VarMap};
use nextframe::losses::Combined;
use nextframe::multiscale::{Generator, GeneratorConfig, ScaleConfig, pyramid};
use nextframe::train::{Adam, AdamConfig};
use nextframe_testing::*;

fn check(case: &Case, config: GeneratorConfig, tolerance: f64) {
    let vars = VarMap::new();
    let generator =
        Generator::new(config, VarBuilder::from_varmap(&vars, DType::F32, &Device::Cpu)).unwrap();
    let named = vars.data().lock().unwrap().clone();
    assert_eq!(named.len(), case.keys().filter(|key| key.starts_with("weight/")).count());
    named.iter().for_each(|(name, var)| var.set(&case[&format!("weight/{name}")]).unwrap());

    let config = AdamConfig { learning_rate: values(&case["rate"])[0], ..Default::default() };
    let mut adam = Adam::new(vars.all_vars(), config).unwrap();
    let signed = |scales: Vec<Tensor>| {
        scales.iter().map(|scale| scale.affine(2.0, -1.0).unwrap()).collect::<Vec<_>>()
    };
    for (step, expected) in values(&case["losses"]).into_iter().enumerate() {
        let predictions = signed(generator.forward_scales(&case["context"], None).unwrap());
        let targets = signed(pyramid(&case["target"], predictions.len()).unwrap());
        let loss = Combined::default().forward(&predictions, &targets, None).unwrap().total;
        println!(
            "loss at step {step}: {expected:.5}, off by {:.1e}",
            relative_error(&values(&loss), &[expected])
        );
        assert_close(
            format!("loss at step {step}"),
            &values(&loss),
            &[expected],
            if step == 0 { tolerance } else { 1e-2 },
        );
        let gradients = loss.backward().unwrap();
        for (name, var) in named.iter().filter(|_| step == 0) {
            let (got, expected) =
                (values(gradients.get(var).unwrap()), values(&case[&format!("gradient/{name}")]));
            println!("gradient of {name}: {:.1e}", relative_error(&got, &expected));
            assert_close(name, &got, &expected, tolerance);
        }
        adam.step(&gradients).unwrap();
    }
}

#[test]
fn a_small_network_away_from_every_kink() {
    let scale = |widths: &[usize], kernels: &[usize]| ScaleConfig {
        widths: widths.into(),
        kernels: kernels.into(),
    };
    let scales = vec![scale(&[4], &[3, 3]), scale(&[5, 4], &[5, 3, 1]), scale(&[4], &[7, 5])];
    check(
        &References::Small.cases("generator")["small"],
        GeneratorConfig { scales, ..GeneratorConfig::paper() },
        1e-4,
    );
}

#[test]
#[ignore = "needs 100 MB of PyTorch's values"]
fn table_1() {
    check(&References::Large.cases("generator")["table-1"], GeneratorConfig::paper(), 1e-2);
}
