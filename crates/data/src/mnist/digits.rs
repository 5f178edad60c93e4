use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use ndarray::{ArcArray, Array3, ArrayView3, Ix3};

use super::{SIDE, drawn};
use crate::error::Problem;
use crate::format::ending;
use crate::{Error, Result};

/// The first bytes of an IDX file of bytes with three axes.
const MAGIC: [u8; 4] = [0, 0, 8, 3];

/// Small grey images to move about. There is at least one. Cloning shares them.
#[derive(Clone, Debug)]
pub struct Digits(ArcArray<u8, Ix3>);

impl Digits {
    /// MNIST's training digits and its test digits, from a folder of its IDX files, plain or gzipped.
    ///
    /// The names may have a dot before `idx3`, and torchvision's `MNIST/raw` is looked in too.
    pub fn mnist(folder: impl AsRef<Path>) -> Result<[Self; 2]> {
        let folder = folder.as_ref();
        let read = |set: &str| {
            let names = ["-idx3-ubyte", "-idx3-ubyte.gz", ".idx3-ubyte"]
                .map(|end| format!("{set}-images{end}"));
            let mut paths = ["", "raw", "MNIST/raw"]
                .iter()
                .flat_map(|inner| names.iter().map(move |name| folder.join(inner).join(name)));
            Self::read(paths.find(|path| path.is_file()).ok_or_else(|| {
                Error::read(
                    folder,
                    format!(
                        "there is no {} or {} in it; give the folder of MNIST's files",
                        names[0], names[1]
                    ),
                )
            })?)
        };
        Ok([read("train")?, read("t10k")?])
    }

    /// Reads an IDX file of images. It is gzipped if its name ends in `.gz`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        read_idx(path)
            .map(|images| Self(images.into()))
            .map_err(|problem| Error::read(path, problem))
    }

    /// `count` 28x28 digits, drawn from pen strokes with a random slant, size and weight.
    ///
    /// They stand in for MNIST where it is not at hand. Scores on them do not compare with MNIST's.
    pub fn drawn(count: usize, seed: u64) -> Self {
        Self(drawn::digits(count.max(1), seed).into())
    }

    /// `[digit, height, width]`.
    pub fn images(&self) -> ArrayView3<'_, u8> {
        self.0.view()
    }
}

fn read_idx(path: &Path) -> std::result::Result<Array3<u8>, Problem> {
    let file = BufReader::new(File::open(path)?);
    let mut file: Box<dyn Read> =
        if ending(path) == "gz" { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut header = [[0; 4]; 4];
    file.read_exact(header.as_flattened_mut())
        .map_err(|error| format!("it has no IDX header ({error})"))?;
    let [_, count, height, width] = header.map(|word| u32::from_be_bytes(word) as usize);
    if header[0] != MAGIC {
        return Err(
            "it is not an IDX file of byte images; if it is gzipped, end its name in .gz".into()
        );
    }
    if count == 0 || ![height, width].iter().all(|side| (1..=SIDE).contains(side)) {
        return Err(format!("it has {count} images of {width}x{height}, and some of at most {SIDE}x{SIDE} are needed").into());
    }
    // One byte more than is needed, so that gzip's checksum is read.
    let (mut pixels, needed) = (Vec::new(), count * height * width);
    file.take(needed as u64 + 1)
        .read_to_end(&mut pixels)
        .map_err(|error| format!("it is truncated or damaged ({error})"))?;
    Array3::from_shape_vec((count, height, width), pixels).map_err(|_| {
        format!("it is truncated or damaged: its header promises {needed} pixels").into()
    })
}
