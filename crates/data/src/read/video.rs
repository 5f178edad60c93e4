use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{ChildStdout, Command};

use image::DynamicImage;
use image::codecs::pnm::PnmDecoder;

use super::images::{Colour, to_frame};
use crate::Frame;
use crate::error::Problem;
use crate::ffmpeg::{self, Process};

/// The first video stream that is not cover art.
const STREAM: &str = "V:0";

/// ffmpeg sends PAM images, which state their own size and depth after any rotation.
pub(crate) fn frames(
    path: &Path,
) -> Result<impl Iterator<Item = Result<Frame, Problem>> + use<>, Problem> {
    let mut process = Process::start(|command| {
        command.args(["-xerror", "-protocol_whitelist", "file", "-i"]).arg(ffmpeg::file(path));
        command.args(["-map", &format!("0:{STREAM}")]);
        // Even timestamps and no rate conversion give every frame exactly once.
        command.args([
            "-vf",
            "setpts=N/TB,format=gray|gray16be|rgb24|rgb48be",
            "-fps_mode",
            "passthrough",
        ]);
        command.args(["-c:v", "pam", "-f", "image2pipe", "pipe:1"])
    })?;
    let mut images = BufReader::with_capacity(
        1 << 16,
        process.child.take_stdout().ok_or("ffmpeg has no output")?,
    );
    Ok(std::iter::from_fn(move || {
        match next_image(&mut images) {
        Ok(Some(frame)) => Some(Ok(frame)),
        Ok(None) => process.finish().err().map(|complaint| {
            Err(format!("{complaint}; if the file is a damaged video, replace it, or keep what is left with `ffmpeg -i OLD NEW.mp4`").into())
        }),
        Err(problem) => Some(Err(problem)),
    }
    }))
}

fn next_image(images: &mut BufReader<ChildStdout>) -> Result<Option<Frame>, Problem> {
    if images.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let image = DynamicImage::from_decoder(PnmDecoder::new(images)?)?;
    let colour = Colour::of(image.color());
    to_frame(image, colour).map(Some)
}

pub(crate) fn frame_rate(path: &Path) -> Result<Option<f64>, Problem> {
    let output = Command::new(ffmpeg_sidecar::ffprobe::ffprobe_path())
        .args(["-v", "error", "-protocol_whitelist", "file", "-select_streams", STREAM])
        .args([
            "-show_entries",
            "stream=avg_frame_rate,r_frame_rate",
            "-of",
            "default=noprint_wrappers=1:nokey=1",
        ])
        .arg(ffmpeg::file(path))
        .output()
        .map_err(|error| ffmpeg::not_started("ffprobe", &error))?;
    if !output.status.success() {
        return Err(
            format!("ffprobe says \"{}\"", String::from_utf8_lossy(&output.stderr).trim()).into()
        );
    }
    let parse = |line: &str| {
        let (frames, seconds) = line.trim().split_once('/')?;
        Some(frames.parse::<f64>().ok()? / seconds.parse::<f64>().ok()?)
            .filter(|rate| rate.is_normal())
    };
    // The average comes last. Some containers state only the base rate.
    Ok(String::from_utf8_lossy(&output.stdout).lines().rev().find_map(parse))
}
