//! Running the `ffmpeg` program.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::path::Path;
use std::thread::JoinHandle;

use ffmpeg_sidecar::child::FfmpegChild;
use ffmpeg_sidecar::command::FfmpegCommand;

use crate::error::Problem;

/// A name that ffmpeg cannot take for an option or a URL.
pub(crate) fn file(path: &Path) -> OsString {
    let mut name = OsString::from("file:");
    name.push(path);
    name
}

pub(crate) fn not_started(program: &str, error: &io::Error) -> Problem {
    format!("video needs the {program} program, which did not start ({error}); install ffmpeg 5.1 or later on the PATH, or use a folder of images, a GIF or an .npy array").into()
}

/// A running ffmpeg, which is killed if dropped.
pub(crate) struct Process {
    pub child: FfmpegChild,
    first_complaint: Option<JoinHandle<Option<String>>>,
}

impl Process {
    pub fn start(
        arguments: impl FnOnce(&mut FfmpegCommand) -> &mut FfmpegCommand,
    ) -> Result<Self, Problem> {
        let mut command = FfmpegCommand::new();
        command.args(["-hide_banner", "-nostdin", "-nostats", "-loglevel", "-level+error"]);
        let mut child =
            arguments(&mut command).spawn().map_err(|error| not_started("ffmpeg", &error))?;
        // Read to the end, or ffmpeg would block on a full pipe.
        let first_complaint = child.take_stderr().map(|log| {
            std::thread::spawn(move || {
                let lines = io::BufRead::split(BufReader::new(log), b'\n').map_while(Result::ok);
                lines
                    .reduce(|first, _| first)
                    .map(|line| String::from_utf8_lossy(&line).trim().to_owned())
            })
        });
        Ok(Self { child, first_complaint })
    }

    /// Waits for the end. Any error in the log is a failure: ffmpeg exits 0 on many truncated files.
    pub fn finish(&mut self) -> Result<(), String> {
        let status = self.child.wait().map_err(|error| error.to_string())?;
        match self.first_complaint.take().and_then(|thread| thread.join().ok().flatten()) {
            Some(complaint) => Err(format!("ffmpeg says \"{complaint}\"")),
            None if status.success() => Ok(()),
            None => Err(format!("ffmpeg ended with {status}")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
