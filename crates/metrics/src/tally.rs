use std::ops::AddAssign;

/// Scores of one frame, of a clip, or of a data set. One with no pixels to average is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scores {
    /// How many frames had pixels to score.
    pub frames: u64,
    /// The mean squared error, in the pixels' own units.
    pub mse: Option<f64>,
    /// The mean absolute error, in the pixels' own units.
    pub mae: Option<f64>,
    /// PSNR in dB, from a clip's mean error. An exact frame cannot swamp it.
    pub psnr: Option<f64>,
    /// The mean of the frames' SSIM.
    pub ssim: Option<f64>,
    /// Sharpness in dB, from a clip's mean error.
    pub sharpness: Option<f64>,
    /// The mean of the frames' PSNR, as papers report it. One exact frame makes it infinite.
    pub frame_psnr: Option<f64>,
    /// The mean of the frames' sharpness, likewise.
    pub frame_sharpness: Option<f64>,
}

/// The sums behind the [`Scores`] of some frames. Add tallies with `+=` to pool their pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    squared: Mean,
    absolute: Mean,
    /// Errors over the squared range.
    relative_squared: Mean,
    relative_edge: Mean,
    ssim: Mean,
    frame_psnr: Mean,
    frame_sharpness: Mean,
}

impl Tally {
    pub(crate) fn of_frame(
        squared: Mean,
        absolute: Mean,
        relative_squared: Mean,
        relative_edge: Mean,
        dissimilarity: Mean,
    ) -> Self {
        Self {
            squared,
            absolute,
            relative_squared,
            relative_edge,
            ssim: Mean::of_any(dissimilarity.value().map(|value| 1.0 - value)),
            frame_psnr: Mean::of_any(relative_squared.value().map(decibels)),
            frame_sharpness: Mean::of_any(relative_edge.value().map(decibels)),
        }
    }

    /// The scores of these frames as one clip.
    pub fn scores(&self) -> Scores {
        Scores {
            frames: self.frame_psnr.count as u64,
            mse: self.squared.value(),
            mae: self.absolute.value(),
            psnr: self.relative_squared.value().map(decibels),
            ssim: self.ssim.value(),
            sharpness: self.relative_edge.value().map(decibels),
            frame_psnr: self.frame_psnr.value(),
            frame_sharpness: self.frame_sharpness.value(),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.squared += other.squared;
        self.absolute += other.absolute;
        self.relative_squared += other.relative_squared;
        self.relative_edge += other.relative_edge;
        self.ssim += other.ssim;
        self.frame_psnr += other.frame_psnr;
        self.frame_sharpness += other.frame_sharpness;
    }
}

pub(crate) fn decibels(relative_error: f64) -> f64 {
    10.0 * relative_error.recip().log10()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Mean {
    pub sum: f64,
    pub count: f64,
}

impl Mean {
    pub fn of(value: f64) -> Self {
        Self { sum: value, count: 1.0 }
    }

    pub fn of_any(value: Option<f64>) -> Self {
        value.map(Self::of).unwrap_or_default()
    }

    pub fn value(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }

    pub fn over(self, divisor: f64) -> Self {
        Self { sum: self.sum / divisor, ..self }
    }
}

impl AddAssign for Mean {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
    }
}
