use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;
use font8x8::{BASIC_FONTS, UnicodeFonts};
use ndarray::{Array3, s};
use nextframe::data::{ClipWriter, Depth, Frame};
use nextframe::{Preview, tensor_to_frame};

const GLYPH: usize = 8;
const MARGIN: usize = 6;

/// Frames of one shape in rows of `columns`, each under its caption.
pub fn captioned_grid(cells: &[(impl AsRef<str>, Tensor)], columns: usize) -> Result<Frame> {
    let frames = cells.iter().map(|(_, frame)| Ok(tensor_to_frame(frame, Depth::F32)?.to_planes()));
    let frames = frames.collect::<Result<Vec<_>>>()?;
    let (channels, height, width) = frames.first().context("there is nothing to draw")?.dim();
    ensure!(
        frames.iter().all(|frame| frame.dim() == frames[0].dim()),
        "the frames to draw differ in size"
    );
    // Frames that are neither grey nor colour are shown by their first channel.
    let channels = if channels == 3 { 3 } else { 1 };
    let widest =
        cells.iter().map(|(caption, _)| GLYPH * caption.as_ref().len()).fold(width, usize::max);
    let (down, across) = (height + GLYPH + 2 * MARGIN, widest + MARGIN);
    let size = (channels, cells.len().div_ceil(columns) * down + MARGIN, columns * across + MARGIN);
    let mut page = Array3::<f32>::ones(size);
    for (index, ((caption, _), frame)) in cells.iter().zip(frames).enumerate() {
        let (top, left) = (index / columns * down + MARGIN, index % columns * across + MARGIN);
        let mut cell = page.slice_mut(s![.., top.., left..]);
        let glyphs = caption.as_ref().chars().filter_map(|letter| BASIC_FONTS.get(letter));
        for (place, glyph) in glyphs.enumerate() {
            for (y, x) in ndarray::indices((GLYPH, GLYPH)) {
                let ink = glyph[y] >> x & 1;
                cell.slice_mut(s![.., y + 3, place * GLYPH + x]).fill(f32::from(1 - ink));
            }
        }
        cell.slice_mut(s![.., GLYPH + MARGIN..GLYPH + MARGIN + height, ..width])
            .assign(&frame.slice(s![..channels, .., ..]));
    }
    Ok(Frame::from_planes(page.view(), Depth::U8))
}

/// A few samples side by side: the last frame read, then the truth and the prediction at the first
/// and the last step.
pub(crate) fn of_preview(Preview { context, truth, prediction, .. }: &Preview) -> Result<Frame> {
    const SIDE: usize = 128;
    let (samples, steps, _, height, width) = truth.dims5()?;
    let mut rows = vec![("last input".to_owned(), context, context.dim(1)? - 1)];
    for step in std::collections::BTreeSet::from([1, steps]) {
        rows.push((format!("truth {step}"), truth, step - 1));
        rows.push((format!("model {step}"), prediction, step - 1));
    }
    let (samples, zoom, mut cells) =
        (samples.min(8), (SIDE / height.max(width)).max(1), Vec::new());
    for (caption, frames, time) in rows {
        let frames = frames
            .narrow(1, time, 1)?
            .squeeze(1)?
            .upsample_nearest2d(zoom * height, zoom * width)?;
        for sample in 0..samples {
            cells.push((caption.clone(), frames.get(sample)?));
        }
    }
    captioned_grid(&cells, samples)
}

/// Writes one frame, in the format that `path` ends with.
pub fn save_picture(picture: &Frame, path: &Path) -> Result<()> {
    let mut file = ClipWriter::create(path, 1)?;
    file.push(picture)?;
    Ok(file.finish()?)
}
