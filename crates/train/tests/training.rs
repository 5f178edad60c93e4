//! Adam, the schedule and the loop.

use std::time::Duration;

use candle_core::{DType, Device, Var};
use candle_nn::Optimizer;
use nextframe_testing::*;
use nextframe_train::*;

#[test]
fn adam_follows_kingma_and_bas_algorithm() {
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F64, 1e-12)] {
        let start = random(70_001, 1).to_dtype(dtype).unwrap();
        let (var, idle) = (Var::from_tensor(&start).unwrap(), Var::from_tensor(&start).unwrap());
        let config = AdamConfig { learning_rate: 0.05, betas: [0.8, 0.9], epsilon: 1e-2 };
        let mut adam = Adam::new(vec![var.clone(), idle.clone()], config).unwrap();
        let mut expected: Vec<_> = values(&start).into_iter().map(|x| [x, 0.0, 0.0]).collect();
        for step in 1..=12 {
            adam.backward_step(&var.sin().unwrap().sum_all().unwrap()).unwrap();
            for [x, m, v] in &mut expected {
                (*m, *v) = (0.8 * *m + 0.2 * x.cos(), 0.9 * *v + 0.1 * x.cos().powi(2));
                *x -= 0.05 * *m
                    / (1.0 - 0.8f64.powi(step))
                    / ((*v / (1.0 - 0.9f64.powi(step))).sqrt() + 1e-2);
            }
        }
        assert_close(
            format!("{dtype:?}"),
            &values(&var),
            &expected.iter().map(|state| state[0]).collect::<Vec<_>>(),
            tolerance,
        );
        assert_eq!(values(&idle), values(&start));
    }
}

fn one_weight() -> (Var, Adam) {
    let var = Var::new(1f32, &Device::Cpu).unwrap();
    (var.clone(), Adam::new(vec![var], AdamConfig::default()).unwrap())
}

#[test]
fn the_loop_follows_the_schedule() {
    let ((var, mut adam), mut rates) = (one_weight(), Vec::new());
    let schedule = Schedule { peak: 1.0, end: 0.2, warmup_steps: 2 };
    let end = train(
        &mut adam,
        &schedule,
        Budget::Steps(4),
        |_| var.affine(3.0, 0.0),
        |progress| rates.push(progress.learning_rate),
    )
    .unwrap();
    assert_close("rates", &rates, &[0.5, 0.8, 0.6, 0.4], 1e-12);
    assert_close("weight", &values(&var), &[1.0 - 2.3], 1e-5);
    assert_eq!((end.steps, end.fraction), (4, 1.0));
}

#[test]
fn a_time_budget_ends_the_run() {
    let ((var, mut adam), time) = (one_weight(), Duration::from_millis(20));
    let end =
        train(&mut adam, &Schedule::constant(1e-3), Budget::Time(time), |_| var.sqr(), |_| ())
            .unwrap();
    assert!(end.steps > 0 && end.elapsed >= time);
}

#[test]
fn a_nan_loss_stops_the_run_before_the_weights() {
    let (var, mut adam) = one_weight();
    let loss = |step| var.affine(if step < 2 { 1.0 } else { f64::NAN }, 0.0);
    assert_error(
        train(&mut adam, &Schedule::constant(0.1), Budget::Steps(9), loss, |_| ()),
        &["step 3", "NaN"],
    );
    assert_close("weight", &values(&var), &[0.8], 1e-5);
}

#[test]
fn bad_settings_are_named() {
    assert_error(Schedule::constant(-1.0).validate(), &["learning rate", "-1"]);
    assert_error(
        Adam::new(vec![], AdamConfig { betas: [1.0, 0.9], ..Default::default() }),
        &["betas"],
    );
}
