use crate::tally::Mean;
use crate::{Error, Result, Scores, Tally};

/// The most dB that a clip counts as. It is the same for every predictor, so that a better
/// prediction never lowers a total.
const CEILING: f64 = 100.0;

/// Running scores for each step of a prediction horizon, in memory that grows only with the horizon.
///
/// Frames pool into the current clip, whose PSNR and sharpness come from its mean error, and
/// [`end_clip`](Self::end_clip) starts the next. Scores are then averaged over clips. If you never
/// call it, all frames are one clip. A clip counts as at most 100 dB, so a total is infinite only if
/// every prediction is exact.
///
/// ```
/// use ndarray::Array5;
/// use nextframe_metrics::{Metrics, Totals};
///
/// // [batch, time, channel, height, width]. Only the last sample is wrong, and more so at step 2.
/// let truth = Array5::<f32>::zeros((4, 2, 1, 16, 16));
/// let predicted = Array5::from_shape_fn(truth.dim(), |(sample, step, ..)| match sample {
///     3 => [0.02, 0.2][step],
///     _ => 0.0,
/// });
/// let mut totals = Totals::new(2);
/// totals.add(&Metrics::new(1.0)?.tally(&predicted, &truth)?)?;
/// let psnr: Vec<_> = totals.scores().iter().map(|step| step.psnr.unwrap().round()).collect();
/// assert_eq!(psnr, [40.0, 20.0]);
/// # Ok::<(), nextframe_metrics::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Totals {
    steps: Vec<Step>,
}

impl Totals {
    /// Empty totals for `horizon` steps.
    pub fn new(horizon: usize) -> Self {
        Self { steps: vec![Step::default(); horizon] }
    }

    /// Adds the frames of whole predictions, in `[batch, time]` order, to the current clip.
    pub fn add(&mut self, frames: &[Tally]) -> Result<()> {
        let horizon = self.steps.len();
        if !frames.len().is_multiple_of(horizon) {
            return Err(Error::argument(
                "totals",
                format!("{} frames are not whole predictions of {horizon} steps", frames.len()),
            ));
        }
        for (index, frame) in frames.iter().enumerate() {
            self.steps[index % horizon].clip += *frame;
        }
        Ok(())
    }

    /// Closes the current clip.
    pub fn end_clip(&mut self) {
        for step in &mut self.steps {
            step.ended.merge(&Clips::of(std::mem::take(&mut step.clip)));
        }
    }

    /// Adds another worker's totals. Their current clips become one.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let (ours, theirs) = (self.steps.len(), other.steps.len());
        if ours != theirs {
            return Err(Error::argument(
                "totals",
                format!("cannot merge horizons of {ours} and {theirs} steps"),
            ));
        }
        for (step, other) in self.steps.iter_mut().zip(&other.steps) {
            step.clip += other.clip;
            step.ended.merge(&other.ended);
        }
        Ok(())
    }

    /// The scores at each step, the current clip included.
    pub fn scores(&self) -> Vec<Scores> {
        let mut all = self.clone();
        all.end_clip();
        all.steps.iter().map(|step| step.ended.scores()).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Step {
    clip: Tally,
    ended: Clips,
}

/// Whole clips.
#[derive(Clone, Debug, Default, PartialEq)]
struct Clips {
    /// All their frames, for the means over frames.
    frames: Tally,
    /// The means over clips of MSE, MAE, PSNR, SSIM and sharpness.
    means: [Mean; 5],
}

impl Clips {
    fn of(frames: Tally) -> Self {
        let Scores { mse, mae, psnr, ssim, sharpness, .. } = frames.scores();
        let [psnr, sharpness] =
            [psnr, sharpness].map(|score| score.map(|score| score.min(CEILING)));
        Self { frames, means: [mse, mae, psnr, ssim, sharpness].map(Mean::of_any) }
    }

    fn merge(&mut self, other: &Self) {
        self.frames += other.frames;
        self.means.iter_mut().zip(other.means).for_each(|(mean, other)| *mean += other);
    }

    fn scores(&self) -> Scores {
        let ([mse, mae, psnr, ssim, sharpness], pooled) =
            (self.means.map(Mean::value), self.frames.scores());
        let unless_exact = |mean, pooled| if pooled == Some(f64::INFINITY) { pooled } else { mean };
        let (psnr, sharpness) =
            (unless_exact(psnr, pooled.psnr), unless_exact(sharpness, pooled.sharpness));
        Scores { mse, mae, psnr, ssim, sharpness, ..pooled }
    }
}
