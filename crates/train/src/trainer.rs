use std::time::{Duration, Instant};

use candle_core::{DType, Tensor};
use candle_nn::Optimizer;

use crate::{Error, Progress, Result, Schedule};

/// How long a run lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// A number of steps. With the same seed, build and thread count, the weights come out the same.
    Steps(u64),
    /// A wall-clock time. The step under way when it ends is completed.
    Time(Duration),
}

impl Budget {
    fn fraction(self, progress: &Progress) -> f64 {
        let (spent, total) = match self {
            Self::Steps(steps) => (progress.steps as f64, steps as f64),
            Self::Time(time) => (progress.elapsed.as_secs_f64(), time.as_secs_f64()),
        };
        if spent < total { spent / total } else { 1.0 }
    }
}

/// Minimises `loss` until the budget is spent, and calls `observe` after each step.
///
/// `loss` gets the step's number, from 0, and returns a scalar. A NaN or infinite one stops the run
/// before it reaches the weights.
pub fn train(
    optimizer: &mut impl Optimizer,
    schedule: &Schedule,
    budget: Budget,
    mut loss: impl FnMut(u64) -> candle_core::Result<Tensor>,
    mut observe: impl FnMut(&Progress),
) -> Result<Progress> {
    schedule.validate()?;
    let (start, mut progress) = (Instant::now(), Progress::default());
    while budget.fraction(&progress) < 1.0 {
        let tensor = loss(progress.steps)?;
        progress.last_loss = tensor.to_dtype(DType::F64)?.to_scalar()?;
        if !progress.last_loss.is_finite() {
            return Err(Error::Diverged { step: progress.steps + 1, loss: progress.last_loss });
        }
        progress.learning_rate = schedule.rate(progress.steps, progress.fraction);
        optimizer.set_learning_rate(progress.learning_rate);
        optimizer.backward_step(&tensor)?;
        progress.steps += 1;
        progress.loss += (progress.last_loss - progress.loss) / progress.steps.min(50) as f64;
        progress.elapsed = start.elapsed();
        progress.fraction = budget.fraction(&progress);
        observe(&progress);
    }
    Ok(progress)
}
