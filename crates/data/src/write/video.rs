use std::io::Write;
use std::path::Path;
use std::process::ChildStdin;

use super::Encoder;
use super::images::to_image;
use crate::Frame;
use crate::error::Problem;
use crate::ffmpeg::{self, Process};
use crate::format::ending;

pub(super) struct Video {
    process: Process,
    input: Option<ChildStdin>,
}

impl Video {
    pub fn create(path: &Path, first: &Frame, frame_rate: f64) -> Result<Self, Problem> {
        let (height, width, _) = first.dim();
        // Every player takes 4:2:0, but it cannot hold an odd size.
        let pixel_format = if height % 2 == 0 && width % 2 == 0 { "yuv420p" } else { "yuv444p" };
        let codec = if ending(path) == "webm" {
            ["libvpx-vp9", "-b:v", "0"]
        } else {
            ["libx264", "-preset", "medium"]
        };
        let mut process = Process::start(|command| {
            command.args([
                "-f",
                "rawvideo",
                "-pix_fmt",
                "rgb24",
                "-s",
                &format!("{width}x{height}"),
            ]);
            command.args(["-framerate", &frame_rate.to_string(), "-i", "pipe:0"]);
            command.args([
                "-vf",
                &format!("scale=out_color_matrix=bt709:flags=accurate_rnd,format={pixel_format}"),
            ]);
            command
                .args(["-colorspace", "bt709", "-color_range", "tv", "-crf", "14", "-c:v"])
                .args(codec);
            command.arg(ffmpeg::file(path))
        })?;
        Ok(Self { input: process.child.take_stdin(), process })
    }

    fn close(&mut self) -> Result<(), Problem> {
        self.input = None;
        Ok(self.process.finish()?)
    }
}

impl Encoder for Video {
    fn push(&mut self, frame: &Frame) -> Result<(), Problem> {
        let written = self
            .input
            .as_mut()
            .ok_or("ffmpeg has stopped")?
            .write_all(&to_image(frame)?.into_rgb8());
        // ffmpeg's own words say more than "broken pipe".
        written.or_else(|error| self.close().and(Err(error.into())))
    }

    fn finish(mut self: Box<Self>) -> Result<(), Problem> {
        self.close()
    }
}
