use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::{Array2, Array3, Array5, ArrayD, Axis, s};
use ndarray_npy::npy::header::Header;
use ndarray_npy::{ReadNpyExt, ReadableElement, WritableElement};

use crate::encoding::{Element, Number, with_element};
use crate::error::Problem;
use crate::format::ending;
use crate::{Depth, Encoding, Frame};

/// The axes of an array of clips, in the order that they are put in.
const AXES: &str = "nthwc";
/// How far rounding may have carried a value past the range, as a share of it.
const SLACK: f64 = 1e-4;

/// What an `.npy` or `.npz` file does not say about itself. Errors name these as command-line flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArrayOptions {
    /// A letter for each axis: `n` clip, `t` time, `c` channel, `h` height, `w` width.
    ///
    /// The default is `hw`, `thw`, or whichever of `tchw` and `thwc` has 1, 3 or 4 channels.
    pub layout: Option<String>,
    /// The values that mean 0 and 1. By default 8- and 16-bit integers span their type, and floats
    /// are in `[0, 1]`. A value outside the range is an error.
    pub range: Option<[f64; 2]>,
    /// Which array of an `.npz` to read. It is needed if there are several.
    pub key: Option<String>,
}

/// Makes frame `time` of clip `clip`.
type Frames = Arc<dyn Fn(usize, usize) -> Result<Frame, Problem> + Send + Sync>;

/// An array whose header has been read and understood.
pub(crate) struct ArrayFile {
    path: PathBuf,
    key: Option<String>,
    layout: String,
    /// In the order of [`AXES`].
    sizes: [usize; 5],
    pub encoding: Encoding,
    /// The array, kept until as many clips have been read as it holds, and how many have been.
    loaded: Mutex<(Option<Frames>, usize)>,
}

impl std::fmt::Debug for ArrayFile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("ArrayFile").field("sizes", &self.sizes).finish_non_exhaustive()
    }
}

impl ArrayFile {
    pub fn open(path: &Path, options: &ArrayOptions) -> Result<Self, Problem> {
        let (Header { type_descriptor, shape, .. }, element) =
            describe(path, options.key.as_deref())?;
        let range = options.range.or(element.range()).ok_or_else(|| {
            format!("its type {type_descriptor} has no usual range; state it with --range LOW,HIGH")
        })?;
        if !(range[0] < range[1] && (range[1] - range[0]).is_finite()) {
            return Err(format!(
                "--range needs a finite LOW below HIGH, got {},{}",
                range[0], range[1]
            )
            .into());
        }
        let layout = layout(&shape, options.layout.as_deref())?;
        let sizes = std::array::from_fn(|axis| {
            layout.find(&AXES[axis..=axis]).map_or(1, |place| shape[place])
        });
        let (encoding, loaded) = (Encoding { element, range }, Mutex::default());
        Ok(Self { path: path.into(), key: options.key.clone(), layout, sizes, encoding, loaded })
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    pub fn layout(&self) -> &str {
        &self.layout
    }

    pub fn clips(&self) -> usize {
        self.sizes[0]
    }

    pub fn frames(
        &self,
        clip: usize,
    ) -> Result<impl Iterator<Item = Result<Frame, Problem>> + use<>, Problem> {
        let (kept, reads) = &mut *self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let frames = kept.clone().map_or_else(|| self.load(), Ok)?;
        *reads = (*reads + 1) % self.clips();
        *kept = (*reads > 0).then(|| frames.clone());
        Ok((0..self.sizes[1]).map(move |time| frames(clip, time)))
    }

    fn load(&self) -> Result<Frames, Problem> {
        let [low, high] = self.encoding.range;
        if self.encoding == Depth::U8.into() {
            self.load_as(|pixels: Array3<u8>| Ok(pixels.into()))
        } else if self.encoding == Depth::U16.into() {
            self.load_as(|pixels: Array3<u16>| Ok(pixels.into()))
        } else {
            with_element!(self.encoding.element, |T| self
                .load_as(move |pixels: Array3<T>| rescale(&pixels, low, high)))
        }
    }

    fn load_as<T>(
        &self,
        convert: impl Fn(Array3<T>) -> Result<Frame, Problem> + Send + Sync + 'static,
    ) -> Result<Frames, Problem>
    where
        T: ReadableElement + WritableElement + Clone + Send + Sync + 'static,
    {
        let mut array = with_npy(&self.path, self.key.as_deref(), |npy, _| read_npy::<T>(npy))?;
        let mut layout = self.layout.clone();
        for missing in AXES.chars().filter(|&axis| !self.layout.contains(axis)) {
            array.insert_axis_inplace(Axis(array.ndim()));
            layout.push(missing);
        }
        let array: Array5<T> = array.into_dimensionality()?;
        let array = array.permuted_axes(std::array::from_fn::<_, 5, _>(|axis| {
            layout.find(&AXES[axis..=axis]).unwrap_or(axis)
        }));
        if array.shape() != self.sizes {
            return Err("it changed while it was being read".into());
        }
        Ok(Arc::new(move |clip, time| {
            let pixels = array.slice(s![clip, time, .., .., ..]).as_standard_layout().into_owned();
            convert(pixels).map_err(|problem| format!("frame {} {problem}", time + 1).into())
        }))
    }
}

/// The header of an array that is whole, not empty, and of a known type.
fn describe(path: &Path, key: Option<&str>) -> Result<(Header, Element), Problem> {
    let (header, bytes) =
        with_npy(path, key, |mut npy, bytes| Ok((Header::from_reader(&mut npy)?, bytes)))?;
    let Header { type_descriptor, shape, .. } = &header;
    let code =
        type_descriptor.as_string().map(|code| code.trim_start_matches(['<', '>', '|', '=']));
    let element = code.and_then(Element::parse).ok_or_else(|| {
        format!("its type {type_descriptor} is not supported; save it as uint8, uint16 or float32")
    })?;
    let needed =
        shape.iter().fold(with_element!(element, |T| size_of::<T>() as u64), |bytes, &size| {
            bytes.saturating_mul(size as u64)
        });
    if needed == 0 {
        return Err(format!("its shape {shape:?} holds no frames").into());
    }
    if needed > bytes {
        return Err(format!(
            "it is truncated: shape {shape:?} needs {needed} bytes, and there are {bytes}"
        )
        .into());
    }
    Ok((header, element))
}

/// A `[time, width]` array's numbers as they are, with no range.
pub(crate) fn read_features(path: &Path, key: Option<&str>) -> Result<Array2<f32>, Problem> {
    let (Header { shape, .. }, element) = describe(path, key)?;
    if shape.len() != 2 {
        return Err(format!("its shape is {shape:?}, and features must be [time, width]").into());
    }
    let read = |npy: &mut dyn Read, _| {
        with_element!(element, |T| Ok(read_npy::<T>(npy)?.mapv(|value| value.to_f64() as f32)))
    };
    Ok(with_npy(path, key, read)?.into_dimensionality()?)
}

fn read_npy<T: ReadableElement + WritableElement>(
    mut npy: &mut dyn Read,
) -> Result<ArrayD<T>, Problem> {
    let mut header = Header::from_reader(&mut npy)?;
    if size_of::<T>() == 1 {
        // candle gives bytes a byte order, as NumPy allows and ndarray-npy does not.
        header.type_descriptor = T::type_descriptor();
    }
    Ok(ArrayD::read_npy(header.to_bytes()?.as_slice().chain(npy))?)
}

fn rescale<T: Number>(pixels: &Array3<T>, low: f64, high: f64) -> Result<Frame, Problem> {
    let unit = |value: T| (value.to_f64() - low) / (high - low);
    match pixels.iter().find(|&&value| !(-SLACK..=1.0 + SLACK).contains(&unit(value))).map(|value| value.to_f64()) {
        None => Ok(pixels.mapv(|value| unit(value).clamp(0.0, 1.0) as f32).into()),
        Some(value) if !value.is_finite() => Err(format!("holds {value}; replace missing values with numbers").into()),
        Some(value) => Err(format!("holds {value}, outside the range {low},{high}; state the right one with --range LOW,HIGH").into()),
    }
}

/// Calls `read` with the bytes of the `.npy` file, or of the one inside an `.npz`, and their number.
fn with_npy<T>(
    path: &Path,
    key: Option<&str>,
    read: impl FnOnce(&mut dyn Read, u64) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let mut file = BufReader::new(File::open(path)?);
    if ending(path) != "npz" {
        return read(&mut file, path.metadata()?.len());
    }
    let mut archive = zip::ZipArchive::new(file)?;
    let names = archive.file_names().collect::<Result<Vec<_>, _>>()?;
    let keys: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".npy")).collect();
    let name = match (key, &keys[..]) {
        (None, [only]) => format!("{only}.npy"),
        (Some(key), _) if keys.contains(&key) => format!("{key}.npy"),
        _ => return Err(format!("it holds the arrays {keys:?}; choose one with --key").into()),
    };
    let mut entry = archive.by_name(&name)?;
    let bytes = entry.size();
    read(&mut entry, bytes)
}

fn layout(shape: &[usize], stated: Option<&str>) -> Result<String, Problem> {
    let is_channels = |size: usize| matches!(size, 1 | 3 | 4);
    let layout = match (stated, shape) {
        (Some(stated), _) => stated.to_lowercase(),
        (None, [_, _]) => "hw".into(),
        (None, &[_, _, width]) if !is_channels(width) => "thw".into(),
        (None, &[_, second, _, last]) if is_channels(second) && !is_channels(last) => "tchw".into(),
        (None, &[_, second, _, last]) if is_channels(last) && !is_channels(second) => "thwc".into(),
        _ => return Err(format!("its shape {shape:?} does not say which axis is which; name them with --layout, such as thwc, tnhw or ntchw").into()),
    };
    let known = AXES.chars().filter(|&axis| layout.contains(axis)).count();
    if known != layout.len()
        || known != shape.len()
        || !(layout.contains('h') && layout.contains('w'))
    {
        return Err(format!("--layout {layout} does not fit shape {shape:?}; give one of n, t, c, h and w for each axis, h and w among them").into());
    }
    Ok(layout)
}
