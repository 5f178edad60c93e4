//! Running the example programs as users do. `cargo test` builds them unless told to build less.

use std::process::{Command, Output};

use nextframe::data::{Clip, ClipWriter, Depth, Frame, ReadOptions};
use serde_json::Value;
use tempfile::TempDir;

/// A working folder.
pub struct Shell(pub TempDir);

impl Shell {
    /// It starts with `clip.npy`: ten bundled frames, cut to an odd size.
    pub fn new() -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        let clip = Clip::open(
            concat!(env!("CARGO_MANIFEST_DIR"), "/footage/cockatoo"),
            &ReadOptions::default(),
        )
        .unwrap();
        let crop = |frame: Frame| {
            Frame::from_planes(frame.to_planes().slice(ndarray::s![.., ..61, 70..145]), Depth::U8)
        };
        shell.write(
            "clip.npy",
            &clip.frames().unwrap().take(10).map(|frame| crop(frame.unwrap())).collect::<Vec<_>>(),
        );
        shell
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, frames: &[Frame]) {
        let mut writer = ClipWriter::create(self.path(name), frames.len()).unwrap();
        frames.iter().for_each(|frame| writer.push(frame).unwrap());
        writer.finish().unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<Frame> {
        Clip::open(self.path(name), &ReadOptions::default()).unwrap().read().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let (mut words, test) = (line.split(' '), std::env::current_exe().unwrap());
        let mut command = Command::new(
            test.parent().unwrap().with_file_name("examples").join(words.next().unwrap()),
        );
        command.args(words).current_dir(self.0.path());
        command
    }

    /// Runs with an empty PATH, so with no ffmpeg.
    pub fn run(&self, line: &str) -> Output {
        self.command(line).env("PATH", "").output().expect("build the examples first")
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        parse(self.run(&format!("{line} --json")))
    }

    #[track_caller]
    pub fn fails(&self, line: &str, words: &[&str]) {
        let output = self.run(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
            "{line}: {output:?}"
        );
        assert!(words.iter().all(|word| message.contains(word)), "{line}: {message}");
    }
}

#[track_caller]
pub fn parse(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
