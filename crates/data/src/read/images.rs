use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use image::codecs::{gif::GifDecoder, png::PngDecoder, webp::WebPDecoder};
use image::{
    AnimationDecoder, ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits,
};
use ndarray::Array3;

use crate::error::Problem;
use crate::{Depth, Error, Frame};

/// The channels and depth that a decoded image keeps. Alpha is dropped.
#[derive(Clone, Copy)]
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
    if dim.0 == 0 || dim.1 == 0 {
        return Err("the image has no pixels".into());
    }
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
    Ok(ImageReader::open(path)?.with_guessed_format()?)
}

fn decode(path: &Path, colour: Option<Colour>) -> Result<Frame, Problem> {
    let image = reader(path)?;
    if image.format() == Some(ImageFormat::Tiff)
        && tiff::decoder::Decoder::new(reader(path)?.into_inner())?.more_images()
    {
        return Err(
            "it is a TIFF of several pages; save them as a folder of images, or as an .npy array"
                .into(),
        );
    }
    let mut decoder = image.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let (orientation, own_colour) = (decoder.orientation()?, Colour::of(decoder.color_type()));
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    to_frame(image, colour.unwrap_or(own_colour))
}

fn animation(path: &Path) -> Result<Option<image::Frames<'static>>, Problem> {
    let reader = reader(path)?;
    Ok(match reader.format() {
        Some(ImageFormat::Gif) => {
            let mut gif = GifDecoder::new(reader.into_inner())?;
            gif.set_limits(Limits::default())?;
            Some(gif.into_frames())
        }
        Some(ImageFormat::Png) => {
            let png = PngDecoder::with_limits(reader.into_inner(), Limits::default())?;
            if png.is_apng()? { Some(png.apng()?.into_frames()) } else { None }
        }
        Some(ImageFormat::WebP) => {
            let webp = WebPDecoder::new(reader.into_inner())?;
            Limits::default().reserve(webp.total_bytes())?;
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

/// One frame from each file. PNG optimisers store a frame in as few channels and bits as it needs,
/// so all are widened to match the richest.
pub(crate) fn folder_frames(
    files: Vec<PathBuf>,
) -> crate::Result<impl Iterator<Item = crate::Result<Frame>>> {
    let mut richest = Colour { is_rgb: false, depth: Depth::U8 };
    for file in &files {
        let read_colour =
            || Ok::<_, Problem>(Colour::of(reader(file)?.into_decoder()?.color_type()));
        let colour = read_colour().map_err(|problem| Error::read(file, problem))?;
        richest = Colour {
            is_rgb: richest.is_rgb || colour.is_rgb,
            depth: richest.depth.max(colour.depth),
        };
    }
    let mut first = None;
    Ok(files.into_iter().map(move |file| {
        let frame = decode(&file, Some(richest)).map_err(|problem| Error::read(&file, problem))?;
        let (size, first) = (frame.describe(), first.get_or_insert_with(|| frame.describe()));
        if size != *first {
            return Err(Error::read(&file, format!("it is {size}, but the folder's first frame is {first}; resize it or move it out")));
        }
        Ok(frame)
    }))
}
