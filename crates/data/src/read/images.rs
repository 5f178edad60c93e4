use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use image::codecs::{gif::GifDecoder, png::PngDecoder, webp::WebPDecoder};
use image::{
    AnimationDecoder, ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits,
};
use ndarray::Array3;

use super::truncation::is_cut_jpeg;
use crate::error::Problem;
use crate::limits::{MAX_VALUES, check_frame};
use crate::{Depth, Error, Frame};

/// The channels and depth that a decoded image keeps. Alpha is dropped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Colour {
    is_rgb: bool,
    depth: Depth,
}

impl Colour {
    pub fn of(color: ColorType) -> Self {
        let depth = match color.bytes_per_pixel() / color.channel_count() {
            1 => Depth::U8,
            2 => Depth::U16,
            _ => Depth::F32,
        };
        Self { is_rgb: color.has_color(), depth }
    }
}

pub(super) fn to_frame(image: DynamicImage, colour: Colour) -> Result<Frame, Problem> {
    let dim = (image.height() as usize, image.width() as usize, if colour.is_rgb { 3 } else { 1 });
    Ok(match (colour.depth, colour.is_rgb) {
        (Depth::U8, false) => Array3::from_shape_vec(dim, image.into_luma8().into_raw())?.into(),
        (Depth::U8, true) => Array3::from_shape_vec(dim, image.into_rgb8().into_raw())?.into(),
        (Depth::U16, false) => Array3::from_shape_vec(dim, image.into_luma16().into_raw())?.into(),
        (Depth::U16, true) => Array3::from_shape_vec(dim, image.into_rgb16().into_raw())?.into(),
        (Depth::F32, _) => {
            let pixels = Array3::from_shape_vec((dim.0, dim.1, 3), image.into_rgb32f().into_raw())?;
            if !pixels.iter().all(|value| (0.0..=1.0).contains(value)) {
                return Err("its floats are not all in [0, 1]; save the frames as an .npy array, and state their --range".into());
            }
            pixels.into()
        }
    })
}

fn reader(path: &Path) -> Result<ImageReader<BufReader<File>>, Problem> {
    let mut reader = ImageReader::open(path)?.with_guessed_format()?;
    reader.limits(limits());
    Ok(reader)
}

/// Room for the largest frame that [`check_size`] allows.
fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.max_alloc = Some((size_of::<f32>() * MAX_VALUES) as u64);
    limits
}

fn check_size(decoder: &impl ImageDecoder) -> Result<(), Problem> {
    let (width, height) = decoder.dimensions();
    check_frame(height as usize, width as usize, decoder.color_type().channel_count().into())
}

fn decode(path: &Path, colour: Option<Colour>) -> Result<Frame, Problem> {
    let image = reader(path)?;
    match image.format() {
        Some(ImageFormat::Tiff) if has_second_page(path)? => {
            return Err("it is a TIFF of several pages; save them as a folder of images, or as an .npy array".into());
        }
        Some(ImageFormat::Jpeg) if is_cut_jpeg(&std::fs::read(path)?) => {
            return Err("it is truncated: the JPEG has no end marker".into());
        }
        Some(ImageFormat::Gif) => drop(gif_frames(path)?),
        _ => {}
    }
    let mut decoder = image.into_decoder()?;
    check_size(&decoder)?;
    let (orientation, own_colour) = (decoder.orientation()?, Colour::of(decoder.color_type()));
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    to_frame(image, colour.unwrap_or(own_colour))
}

/// Whether a TIFF holds another image that is not marked as a smaller copy, as a thumbnail is.
fn has_second_page(path: &Path) -> Result<bool, Problem> {
    let mut tiff = tiff::decoder::Decoder::new(reader(path)?.into_inner())?;
    while tiff.more_images() {
        tiff.next_image()?;
        if tiff.find_tag_unsigned(tiff::tags::Tag::NewSubfileType)?.unwrap_or(0u32) & 1 == 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Counts a GIF's frames. Unlike `image`, it does not take a cut between two of them for the end.
fn gif_frames(path: &Path) -> Result<usize, Problem> {
    let (mut options, mut count) = (gif::DecodeOptions::new(), 0);
    options.skip_frame_decoding(true);
    let mut gif = options.read_info(reader(path)?.into_inner())?;
    let damaged = |error| format!("it is truncated or damaged ({error})");
    while let Some(frame) = gif.next_frame_info().map_err(damaged)? {
        check_frame(frame.height.max(1).into(), frame.width.max(1).into(), 1)?;
        count += 1;
    }
    Ok(count)
}

fn animation(path: &Path) -> Result<Option<image::Frames<'static>>, Problem> {
    let reader = reader(path)?;
    Ok(match reader.format() {
        Some(ImageFormat::Gif) if gif_frames(path)? > 1 => {
            let mut gif = GifDecoder::new(reader.into_inner())?;
            check_size(&gif)?;
            gif.set_limits(limits())?;
            Some(gif.into_frames())
        }
        Some(ImageFormat::Png) => {
            let png = PngDecoder::with_limits(reader.into_inner(), limits())?;
            check_size(&png)?;
            if png.is_apng()? { Some(png.apng()?.into_frames()) } else { None }
        }
        Some(ImageFormat::WebP) => {
            let webp = WebPDecoder::new(reader.into_inner())?;
            check_size(&webp)?;
            webp.has_animation().then(|| webp.into_frames())
        }
        _ => None,
    })
}

/// Whether an image file is a clip of its own. A broken one is reported when it is read.
pub(crate) fn is_animated(path: &Path) -> bool {
    matches!(animation(path), Ok(Some(_)))
}

/// The frames of one image file, animated or still.
pub(crate) fn frames(
    path: &Path,
) -> Result<Box<dyn Iterator<Item = Result<Frame, Problem>>>, Problem> {
    Ok(match animation(path)? {
        Some(frames) => Box::new(
            frames.map(|frame| to_frame(frame?.into_buffer().into(), Colour::of(ColorType::Rgb8))),
        ),
        None => Box::new(std::iter::once(decode(path, None))),
    })
}

pub(crate) fn frame_rate(path: &Path) -> Result<Option<f64>, Problem> {
    let (mut count, mut seconds) = (0.0, 0.0);
    for frame in animation(path)?.into_iter().flatten() {
        count += 1.0;
        seconds += std::time::Duration::from(frame?.delay()).as_secs_f64();
    }
    Ok((seconds > 0.0).then(|| count / seconds))
}

/// Still images that make one clip.
#[derive(Debug)]
pub(crate) struct Folder {
    pub files: Vec<PathBuf>,
    richest: OnceLock<Colour>,
}

impl Folder {
    pub fn new(files: Vec<PathBuf>) -> Self {
        Self { files, richest: OnceLock::new() }
    }

    /// One frame from each file, from the `first` on.
    pub fn frames(
        self: Arc<Self>,
        first: usize,
    ) -> crate::Result<impl Iterator<Item = crate::Result<Frame>>> {
        let (colour, mut first_size) = (self.colour()?, None);
        Ok((first..self.files.len()).map(move |index| {
            let file = &self.files[index];
            let frame = decode(file, Some(colour)).map_err(|problem| Error::read(file, problem))?;
            let (size, first) = (frame.describe(), first_size.get_or_insert_with(|| frame.describe()));
            if size != *first {
                return Err(Error::read(file, format!("it is {size}, but the folder's first frame is {first}; resize it or move it out")));
            }
            Ok(frame)
        }))
    }

    /// PNG optimisers store a frame in as few channels and bits as it needs, so all are widened to
    /// match the richest.
    fn colour(&self) -> crate::Result<Colour> {
        if let Some(colour) = self.richest.get() {
            return Ok(*colour);
        }
        let mut richest = Colour { is_rgb: false, depth: Depth::U8 };
        for file in &self.files {
            let read_colour =
                || Ok::<_, Problem>(Colour::of(reader(file)?.into_decoder()?.color_type()));
            let colour = read_colour().map_err(|problem| Error::read(file, problem))?;
            richest = Colour {
                is_rgb: richest.is_rgb || colour.is_rgb,
                depth: richest.depth.max(colour.depth),
            };
        }
        Ok(*self.richest.get_or_init(|| richest))
    }
}
