use std::time::Duration;

use anyhow::{Context, Result, bail};
use candle_core::Device;
use clap::Args;
use nextframe::Recipe;
use nextframe::data::{ArrayOptions, Clip, Footage};

/// The `--device` flag.
#[derive(Args)]
pub struct DeviceFlag {
    /// Where to compute: cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu", value_parser = device)]
    pub device: Device,
}

fn device(name: &str) -> Result<Device> {
    let index = match name.split_once(':') {
        None if name == "cpu" => return Ok(Device::Cpu),
        None if name == "cuda" => 0,
        Some(("cuda", index)) => index.parse()?,
        _ => bail!("expected cpu, cuda or cuda:N"),
    };
    if !candle_core::utils::cuda_is_available() {
        bail!("this build has no CUDA support; use --device cpu");
    }
    Ok(Device::new_cuda(index)?)
}

/// Parses `--minutes`.
pub fn minutes(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(60.0 * text.parse::<f64>()?).ok();
    time.filter(|time| !time.is_zero()).context("expected a positive number")
}

/// The `--footage-memory` flag.
#[derive(Args)]
pub struct FootageFlag {
    /// The most memory for decoded footage and its guides; of more, patches come from an even sample
    #[arg(long, value_name = "MIB", default_value_t = 6144)]
    pub footage_memory: usize,
}

impl FootageFlag {
    /// Decodes `clips` for `recipe`, and says if only a sample of them fits.
    pub fn load(&self, clips: &[Clip], recipe: &Recipe, seed: u64) -> Result<Footage> {
        // Each window adds one frame, and keeps its guide.
        let guide =
            if let Recipe::Multiscale(recipe) = recipe { recipe.model.guide_frames() } else { 0 };
        let bytes = self.footage_memory.saturating_mul(1 << 20) / guide.saturating_add(1);
        let footage = Footage::load(clips, recipe.window(), bytes, seed)?;
        if footage.runs_dropped > 0 {
            let (kept, dropped) = (footage.runs.len() as f64, footage.runs_dropped as f64);
            let share = 100.0 * kept / (kept + dropped);
            eprintln!("using an even {share:.1}% of the footage; raise --footage-memory for more");
        }
        Ok(footage)
    }
}

/// The flags that say how to read an array.
#[derive(Args)]
#[command(next_help_heading = "Arrays (.npy, .npz)")]
pub struct ArrayFlags {
    /// A letter for each axis, such as tnhw or ntchw: n clip, t time, c channel, h height, w width
    #[arg(long)]
    layout: Option<String>,
    /// The values that mean black and white [default: an integer type's span, or 0,1]
    #[arg(long, value_name = "LOW,HIGH", allow_hyphen_values = true, value_parser = range)]
    range: Option<[f64; 2]>,
    /// Which array of an .npz to read
    #[arg(long)]
    key: Option<String>,
}

fn range(text: &str) -> Result<[f64; 2]> {
    let (low, high) = text.split_once(',').context("expected LOW,HIGH, such as 0,255")?;
    Ok([low.trim().parse()?, high.trim().parse()?])
}

impl ArrayFlags {
    /// The library's form of these flags.
    pub fn options(&self) -> ArrayOptions {
        ArrayOptions { layout: self.layout.clone(), range: self.range, key: self.key.clone() }
    }
}
