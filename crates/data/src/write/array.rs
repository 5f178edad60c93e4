use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use ndarray_npy::npy::header::{Header, Layout};

use super::Encoder;
use crate::error::Problem;
use crate::{Encoding, Frame};

pub(super) struct Npy {
    file: BufWriter<File>,
    encoding: Encoding,
}

impl Npy {
    pub fn create(
        path: &Path,
        frames: usize,
        first: &Frame,
        encoding: Encoding,
    ) -> Result<Self, Problem> {
        let ((height, width, channels), mut file) =
            (first.dim(), BufWriter::new(File::create(path)?));
        let order = if encoding.element.size() == 1 { '|' } else { '<' };
        let type_descriptor = format!("'{order}{}'", encoding.element.code()).parse()?;
        Header {
            type_descriptor,
            layout: Layout::Standard,
            shape: vec![frames, height, width, channels],
        }
        .write(&mut file)?;
        Ok(Self { file, encoding })
    }
}

impl Encoder for Npy {
    fn push(&mut self, frame: &Frame) -> Result<(), Problem> {
        let (pixels, [low, high]) =
            (frame.to_planes().permuted_axes([1, 2, 0]), self.encoding.range);
        let values = pixels.iter().map(|&value| low + (high - low) * f64::from(value));
        Ok(self.file.write_all(&self.encoding.element.encode(values))?)
    }

    fn finish(mut self: Box<Self>) -> Result<(), Problem> {
        Ok(self.file.flush()?)
    }
}
