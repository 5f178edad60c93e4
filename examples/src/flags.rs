use anyhow::{Context, Result, bail};
use candle_core::Device;
use clap::Args;
use nextframe::data::ArrayOptions;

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
