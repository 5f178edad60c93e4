//! The bytes of an `.npy` file, or of one inside an `.npz`, mapped rather than loaded.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::Mmap;
use ndarray::{ArrayD, ArrayViewD, Axis, IxDyn, ShapeBuilder, Slice};
use ndarray_npy::npy::header::{Header, Layout};

use crate::encoding::Element;
use crate::error::Problem;
use crate::format::ending;

/// NumPy itself refuses headers of over 10,000 bytes.
const MAX_HEADER: usize = 10_000;
/// Deflate can shrink data by no more than this.
const MAX_RATIO: u64 = 1032;
/// About the most of an array that is in memory at once.
pub(super) const BLOCK_BYTES: usize = 32 << 20;

/// An array that is whole, not empty, and of a known type.
#[derive(Debug)]
pub(crate) struct Npy {
    path: PathBuf,
    pub key: Option<String>,
    pub element: Element,
    pub shape: Vec<usize>,
    is_fortran: bool,
    is_big_endian: bool,
    /// Where the elements lie in the `.npy` bytes.
    data: Range<usize>,
    /// An `.npz` member that is too costly to unpack for every read.
    unpacked: Mutex<Option<Arc<Mmap>>>,
}

impl Npy {
    pub fn open(path: &Path, key: Option<&str>) -> Result<Self, Problem> {
        let ((Header { type_descriptor, layout, shape }, start), available) =
            with_bytes(path, key, |npy, bytes| Ok((read_header(npy)?, bytes)))?;
        let code = type_descriptor.as_string().map_or("", String::as_str);
        let element =
            Element::parse(code.trim_start_matches(['<', '>', '|', '='])).ok_or_else(|| {
                format!("its type {type_descriptor} is not supported; save it as uint8, uint16 or float32")
            })?;
        let needed = shape.iter().fold(element.size(), |bytes, &size| bytes.saturating_mul(size));
        if needed == 0 {
            return Err(format!("its shape {shape:?} holds no frames").into());
        }
        let data = start..start.saturating_add(needed);
        if data.end as u64 > available {
            return Err(format!(
                "it is truncated: shape {shape:?} needs {} bytes, and there are {available}",
                data.end
            )
            .into());
        }
        Ok(Self {
            path: path.into(),
            key: key.map(Into::into),
            element,
            shape,
            is_fortran: layout == Layout::Fortran,
            is_big_endian: code.starts_with('>'),
            data,
            unpacked: Mutex::default(),
        })
    }

    /// Maps the `.npy` bytes. With `is_reused`, an `.npz` member is unpacked once for all calls.
    pub fn map(&self, is_reused: bool) -> Result<Arc<Mmap>, Problem> {
        let map = if ending(&self.path) != "npz" {
            map(&File::open(&self.path)?)?.into()
        } else {
            let mut kept = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
            let map = kept.clone().map_or_else(|| self.unpack().map(Arc::new), Ok)?;
            *kept = (is_reused || self.data.len() > BLOCK_BYTES).then(|| map.clone());
            map
        };
        if map.len() < self.data.end {
            return Err("it is truncated".into());
        }
        Ok(map)
    }

    /// Unpacks into a temporary file that has no name, and so cannot outlast the process.
    fn unpack(&self) -> Result<Mmap, Problem> {
        let unpack = |npy: &mut dyn Read, bytes| {
            let mut file = tempfile::tempfile()?;
            // One byte more than it claims, so that the checksum is read.
            std::io::copy(&mut npy.take(bytes + 1), &mut file)?;
            Ok(map(&file)?)
        };
        with_bytes(&self.path, self.key.as_deref(), unpack).map_err(|problem| {
            format!("it cannot be unpacked into {}: {problem}", std::env::temp_dir().display())
                .into()
        })
    }

    /// The elements in these `ranges` of each axis, as little-endian bytes, with the axes in `order`.
    pub fn read(
        &self,
        map: &Mmap,
        ranges: &[Range<usize>],
        order: &[usize],
    ) -> Result<Vec<u8>, Problem> {
        let mut bytes = match self.element.size() {
            1 => self.gather::<1>(map, ranges, order),
            2 => self.gather::<2>(map, ranges, order),
            4 => self.gather::<4>(map, ranges, order),
            _ => self.gather::<8>(map, ranges, order),
        }?;
        if self.is_big_endian {
            bytes.chunks_exact_mut(self.element.size()).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }

    fn gather<const SIZE: usize>(
        &self,
        map: &Mmap,
        ranges: &[Range<usize>],
        order: &[usize],
    ) -> Result<Vec<u8>, Problem> {
        let shape = IxDyn(&self.shape).set_f(self.is_fortran);
        let all = ArrayViewD::from_shape(shape, map[self.data.clone()].as_chunks::<SIZE>().0)?;
        let wanted = all.slice_each_axis(|axis| Slice::from(ranges[axis.axis.0].clone()));
        let wanted = wanted.permuted_axes(order);
        let mut copy = ArrayD::from_elem(wanted.raw_dim(), [0; SIZE]);
        // What is wanted may be spread through the whole file, as a frame is in Fortran order.
        let spread = |axis: &usize| wanted.strides()[*axis] as usize;
        let slowest = (0..order.len()).filter(|&axis| wanted.shape()[axis] > 1).max_by_key(spread);
        let (axis, stride) = slowest.map_or((Axis(0), 1), |axis| (Axis(axis), spread(&axis)));
        let step = (BLOCK_BYTES / (SIZE * stride)).max(1);
        for (mut to, from) in
            copy.axis_chunks_iter_mut(axis, step).zip(wanted.axis_chunks_iter(axis, step))
        {
            to.assign(&from);
            release(map)?;
        }
        Ok(copy.into_raw_vec_and_offset().0.into_flattened())
    }
}

/// Maps a file, which must not be changed while the map lives.
pub(crate) fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the map is only read, and the docs tell users not to change an array that is in use.
    unsafe { Mmap::map(file) }
}

/// Stops the pages that have been read from counting as this process's memory.
fn release(map: &Mmap) -> std::io::Result<()> {
    #[cfg(unix)]
    // SAFETY: every map here is a shared, read-only one of a file, so the pages come back unchanged.
    unsafe {
        map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed)?;
    }
    Ok(())
}

/// The header and its length.
fn read_header(npy: &mut dyn Read) -> Result<(Header, usize), Problem> {
    let mut bytes = Vec::new();
    npy.take(MAX_HEADER as u64).read_to_end(&mut bytes)?;
    let end = match bytes[..] {
        [0x93, b'N', _, _, _, _, 1, _, a, b, ..] => 10 + usize::from(u16::from_le_bytes([a, b])),
        [0x93, b'N', _, _, _, _, _, _, a, b, c, d, ..] => {
            (u32::from_le_bytes([a, b, c, d]) as usize).saturating_add(12)
        }
        _ => return Err("it is truncated, or not a NumPy array".into()),
    };
    let mut header = bytes.get(..end).ok_or_else(|| {
        format!("its header is truncated, or past the limit: it claims {end} of at most {MAX_HEADER} bytes")
    })?;
    // Only the dictionary and the shape have brackets. The parser's time doubles with each nesting.
    if header.iter().skip(10).filter(|byte| b"{([".contains(byte)).count() > 3 {
        return Err("its type is structured; save it as uint8, uint16 or float32".into());
    }
    Ok((Header::from_reader(&mut header)?, end))
}

/// Calls `read` with the bytes of the `.npy` file, or of the one inside an `.npz`, and their number.
fn with_bytes<T>(
    path: &Path,
    key: Option<&str>,
    read: impl FnOnce(&mut dyn Read, u64) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let (mut file, length) = (BufReader::new(File::open(path)?), path.metadata()?.len());
    if ending(path) != "npz" {
        return read(&mut file, length);
    }
    let mut archive = zip::ZipArchive::new(file)
        .map_err(|error| format!("it is truncated, or not an .npz archive ({error})"))?;
    let names = archive.file_names().collect::<Result<Vec<_>, _>>()?;
    let keys: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".npy")).collect();
    let name = match (key, &keys[..]) {
        (None, [only]) => format!("{only}.npy"),
        (Some(key), _) if keys.contains(&key) => format!("{key}.npy"),
        _ => return Err(format!("it holds the arrays {keys:?}; choose one with --key").into()),
    };
    let mut entry = archive.by_name(&name)?;
    let bytes = entry.size();
    if bytes > MAX_RATIO.saturating_mul(length) {
        return Err(format!("it is damaged: its {length} bytes claim to hold {bytes}").into());
    }
    read(&mut entry, bytes)
}
