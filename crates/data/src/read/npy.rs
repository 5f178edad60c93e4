//! NumPy's format: the header, and copying a part of the array.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use ndarray::{ArrayD, ArrayViewD, Axis, IxDyn, ShapeBuilder, Slice};
use ndarray_npy::npy::header::{Header, Layout};

use super::member::{Member, release};
use crate::encoding::Element;
use crate::error::Problem;

/// NumPy itself refuses headers of over 10,000 bytes.
const MAX_HEADER: usize = 10_000;
/// About the most of an array that is in memory at once.
pub(super) const BLOCK_BYTES: usize = 32 << 20;

/// An array that is whole, not empty, and of a known type.
#[derive(Debug)]
pub(crate) struct Npy {
    pub member: Member,
    pub element: Element,
    pub shape: Vec<usize>,
    is_fortran: bool,
    is_big_endian: bool,
    /// Where the elements lie in the `.npy` bytes.
    data: Range<usize>,
}

impl Npy {
    pub fn open(path: &Path, key: Option<&str>) -> Result<Self, Problem> {
        let member = Member::new(path, key);
        let ((Header { type_descriptor, layout, shape }, start), available) =
            member.read(|npy, bytes| Ok((read_header(npy)?, bytes)))?;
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
            member,
            element,
            shape,
            is_fortran: layout == Layout::Fortran,
            is_big_endian: code.starts_with('>'),
            data,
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
        let all = ArrayViewD::from_shape(
            shape,
            map.get(self.data.clone()).ok_or("it is truncated")?.as_chunks::<SIZE>().0,
        )?;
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
    let header = bytes.get_mut(..end).ok_or_else(|| {
        format!("its header is truncated, or past the limit: it claims {end} of at most {MAX_HEADER} bytes")
    })?;
    // Only the dictionary and the shape have brackets. The parser's time doubles with each nesting.
    if header.iter().skip(10).filter(|byte| b"{([".contains(byte)).count() > 3 {
        return Err("its type is structured; save it as uint8, uint16 or float32".into());
    }
    // Python 2 wrote an L after a long integer.
    header.iter_mut().skip(12).filter(|byte| **byte == b'L').for_each(|byte| *byte = b' ');
    Ok((Header::from_reader(&mut &*header)?, end))
}
