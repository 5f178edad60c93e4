use std::fs::File;
use std::path::{Path, PathBuf};

use image::{DynamicImage, ImageBuffer};

use super::Encoder;
use crate::error::Problem;
use crate::{Depth, Frame};

/// A grey or RGB frame as an image of 8 or 16 bits.
pub(super) fn to_image(frame: &Frame) -> Result<DynamicImage, Problem> {
    let (height, width, channels) = frame.dim();
    let (width, height) = (u32::try_from(width)?, u32::try_from(height)?);
    let image = match frame {
        Frame::F32(_) => {
            return to_image(&Frame::from_planes(frame.to_planes().view(), Depth::U16));
        }
        Frame::U8(pixels) if channels == 1 => {
            ImageBuffer::from_vec(width, height, pixels.flatten().to_vec())
                .map(DynamicImage::ImageLuma8)
        }
        Frame::U8(pixels) => ImageBuffer::from_vec(width, height, pixels.flatten().to_vec())
            .map(DynamicImage::ImageRgb8),
        Frame::U16(pixels) if channels == 1 => {
            ImageBuffer::from_vec(width, height, pixels.flatten().to_vec())
                .map(DynamicImage::ImageLuma16)
        }
        Frame::U16(pixels) => ImageBuffer::from_vec(width, height, pixels.flatten().to_vec())
            .map(DynamicImage::ImageRgb16),
    };
    Ok(image.ok_or("the frame is neither grey nor RGB")?)
}

pub(super) struct Png(pub PathBuf);

impl Encoder for Png {
    fn push(&mut self, frame: &Frame) -> Result<(), Problem> {
        Ok(to_image(frame)?.save(&self.0)?)
    }
}

pub(super) struct Folder {
    path: PathBuf,
    count: usize,
}

impl Folder {
    pub fn create(path: PathBuf) -> Result<Self, Problem> {
        std::fs::create_dir(&path)?;
        Ok(Self { path, count: 0 })
    }
}

impl Encoder for Folder {
    fn push(&mut self, frame: &Frame) -> Result<(), Problem> {
        self.count += 1;
        Png(self.path.join(format!("frame_{:06}.png", self.count))).push(frame)
    }
}

pub(super) struct Gif {
    encoder: gif::Encoder<File>,
    frame_rate: f64,
    count: f64,
}

impl Gif {
    pub fn create(path: &Path, first: &Frame, frame_rate: f64) -> Result<Self, Problem> {
        let [width, height] = gif_size(first)?;
        let mut encoder = gif::Encoder::new(File::create(path)?, width, height, &[])?;
        encoder.set_repeat(gif::Repeat::Infinite)?;
        Ok(Self { encoder, frame_rate, count: 0.0 })
    }
}

fn gif_size(frame: &Frame) -> Result<[u16; 2], Problem> {
    let (height, width, _) = frame.dim();
    Ok([
        width.try_into().map_err(|_| "too wide for a GIF")?,
        height.try_into().map_err(|_| "too high for a GIF")?,
    ])
}

impl Encoder for Gif {
    fn push(&mut self, frame: &Frame) -> Result<(), Problem> {
        const QUANTISER_SPEED: i32 = 10;
        let [width, height] = gif_size(frame)?;
        let mut image = gif::Frame::from_rgb_speed(
            width,
            height,
            &to_image(frame)?.into_rgb8(),
            QUANTISER_SPEED,
        );
        // Delays are whole hundredths of a second: rounding each frame's end keeps the mean rate.
        let end = |count: f64| (100.0 * count / self.frame_rate).round();
        image.delay = (end(self.count + 1.0) - end(self.count)).max(1.0) as u16;
        self.count += 1.0;
        Ok(self.encoder.write_frame(&image)?)
    }

    fn finish(self: Box<Self>) -> Result<(), Problem> {
        Ok(self.encoder.into_inner().map(drop)?)
    }
}
