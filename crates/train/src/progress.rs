use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Where a run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The steps taken.
    pub steps: u64,
    /// The last step's loss.
    pub last_loss: f64,
    /// A running mean of about the last fifty steps' losses.
    pub loss: f64,
    /// The last step's learning rate.
    pub learning_rate: f64,
    /// The time since the run began.
    pub elapsed: Duration,
    /// The share of the budget that is spent, from 0 to 1.
    pub fraction: f64,
}

/// An observer for [`train`](crate::train) that draws a bar on standard error, if that is a terminal.
pub fn progress_bar() -> impl FnMut(&Progress) {
    const TICKS: f64 = 1e4;
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed}, {eta} left  {msg}");
    let bar = ProgressBar::new(TICKS as u64)
        .with_style(style.unwrap_or(ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::Abandon);
    move |progress| {
        bar.set_message(format!("step {}  loss {:.4}", progress.steps, progress.loss));
        bar.set_position((progress.fraction * TICKS) as u64);
    }
}
