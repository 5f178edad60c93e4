use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use ndarray_npy::WritableElement;
use ndarray_npy::npy::header::{Header, Layout};

use super::Encoder;
use crate::encoding::{Number, with_element};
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
        let type_descriptor = with_element!(encoding.element, |T| T::type_descriptor());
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
        with_element!(self.encoding.element, |T| {
            let values: Vec<_> = pixels
                .iter()
                .map(|&value| T::nearest(low + (high - low) * f64::from(value)))
                .collect();
            Ok(T::write_slice(&values, &mut self.file)?)
        })
    }

    fn finish(mut self: Box<Self>) -> Result<(), Problem> {
        Ok(self.file.flush()?)
    }
}
