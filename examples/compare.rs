//! Scores one clip against another.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use ndarray::{Array3, Axis};
use nextframe::data::{ArrayOptions, Clip, Frame};
use nextframe::metrics::{Metrics, Preset, Tally};
use nextframe_examples::{ArrayFlags, json_score, text_score};
use serde_json::json;

/// Scores one clip against another, with pixels in [0, 1]
#[derive(Parser)]
#[command(name = "compare")]
struct Args {
    /// A video, an animated image, an image, a folder of images, or an array
    #[arg(value_name = "CLIP")]
    first: PathBuf,
    /// Another, of the same length and size
    #[arg(value_name = "CLIP")]
    second: PathBuf,
    /// Whose SSIM to compute
    #[arg(long, value_enum, default_value_t = Ssim::Wang)]
    ssim: Ssim,
    /// Score only where this is brighter than half its brightest: one image, or one for each frame
    #[arg(long, value_name = "CLIP")]
    mask: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    arrays: ArrayFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Ssim {
    Wang,
    Skimage,
    Torchmetrics,
}

fn main() -> ExitCode {
    nextframe_examples::run(|args: Args| {
        let metrics = Metrics::new(1.0)?.preset(match args.ssim {
            Ssim::Wang => Preset::Wang,
            Ssim::Skimage => Preset::Skimage,
            Ssim::Torchmetrics => Preset::Torchmetrics,
        });
        let options = args.arrays.options();
        let (first, second) =
            (Clip::open(&args.first, &options)?, Clip::open(&args.second, &options)?);
        // A mask has values of its own, so the clips' --range is not for it.
        let mask = args
            .mask
            .as_ref()
            .map(|path| Clip::open(path, &ArrayOptions { range: None, ..options }))
            .transpose()?;
        let (frames, total) = compare(&metrics, &first, &second, mask.as_ref())?;
        let scores = total.scores();
        let named = [
            ("mse", scores.mse, 6),
            ("mae", scores.mae, 6),
            ("psnr", scores.psnr, 2),
            ("frame_psnr", scores.frame_psnr, 2),
            ("ssim", scores.ssim, 4),
            ("sharpness", scores.sharpness, 2),
        ];
        if args.json {
            let mut object = json!({ "frames": frames });
            named.into_iter().for_each(|(name, score, _)| object[name] = json_score(score));
            return Ok(object.to_string());
        }
        let lines = named
            .map(|(name, score, decimals)| format!("\n{name:10} {}", text_score(score, decimals)));
        Ok(format!("{:10} {frames}{}", "frames", lines.concat()))
    })
}

fn compare(
    metrics: &Metrics,
    first: &Clip,
    second: &Clip,
    mask: Option<&Clip>,
) -> Result<(usize, Tally)> {
    let (mut firsts, mut seconds) = (first.frames()?, second.frames()?);
    let (mut masks, mut selected) =
        (mask.map(Clip::frames).transpose()?.into_iter().flatten(), None);
    let (mut count, mut mask_count, mut total) = (0, 0, Tally::default());
    loop {
        let (a, b) = match (firsts.next().transpose()?, seconds.next().transpose()?) {
            (Some(a), Some(b)) => (a, b),
            (None, None) => break,
            (a, b) => {
                let (a, b) = (
                    count + a.iter().count() + firsts.count(),
                    count + b.iter().count() + seconds.count(),
                );
                bail!("the lengths differ: {first} has {a} frames, and {second} has {b}");
            }
        };
        count += 1;
        check_size((first, &a), (second, &b))?;
        if let (Some(mask), Some(frame)) = (mask, masks.next().transpose()?) {
            check_size((first, &a), (mask, &frame))?;
            (selected, mask_count) = (Some(select(&frame)), mask_count + 1);
        }
        let (a, b) = (a.to_planes(), b.to_planes());
        // Grey is compared with colour as the same grey in each channel.
        let shape = a.dim().max(b.dim());
        let (Some(a), Some(b)) = (a.broadcast(shape), b.broadcast(shape)) else {
            bail!("the channels differ: {first} has {}, and {second} has {}", a.dim().0, b.dim().0);
        };
        let tallies = match &selected {
            Some(selected) => metrics.mask(selected).tally(a, b),
            None => metrics.tally(a, b),
        };
        total += tallies.with_context(|| format!("cannot compare {first} with {second}"))?[0];
    }
    if let Some(mask) = mask {
        let mask_count = mask_count + masks.count();
        ensure!(
            [1, count].contains(&mask_count),
            "--mask {mask} has {mask_count} frames; it needs 1, or the clips' {count}"
        );
    }
    Ok((count, total))
}

fn check_size((first, a): (&Clip, &Frame), (second, b): (&Clip, &Frame)) -> Result<()> {
    let [a, b] = [a, b].map(|frame| format!("{}x{}", frame.dim().1, frame.dim().0));
    ensure!(a == b, "the sizes differ: {first} is {a}, and {second} is {b}");
    Ok(())
}

/// Masks come as 0 and 1, as 0 and 255, and with compression noise: half the brightest suits all.
fn select(mask: &Frame) -> Array3<bool> {
    let brightness = mask.to_planes().fold_axis(Axis(0), 0f32, |most, value| most.max(*value));
    let half = brightness.fold(0f32, |most, value| most.max(*value)) / 2.0;
    brightness.mapv(|value| value > half).insert_axis(Axis(0))
}
