use std::ops::Range;

use nextframe_kernels::cpu::{self, Floats};

use crate::{Error, Frames, Result};

/// A prediction and its target, checked and on the CPU, with the mask at their shape.
pub(crate) struct Pair<'a> {
    pub prediction: Frames<'a>,
    pub target: Frames<'a>,
    pub mask: Option<Frames<'a>>,
    pub frames: usize,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl<'a> Pair<'a> {
    pub fn new(
        op: &'static str,
        prediction: &'a Frames,
        target: &'a Frames,
        mask: Option<&'a Frames>,
    ) -> Result<Self> {
        let shape = prediction.shape();
        let refuse = |expected: String, got: &Frames| Error::Shape {
            op,
            expected,
            got: got.shape().to_vec(),
        };
        let (leading, [height, width]) = match shape.split_last_chunk() {
            Some((leading, size)) if !size.contains(&0) && leading.last() != Some(&0) => {
                (leading, *size)
            }
            _ => {
                return Err(refuse(
                    "frames of [.., channel, height, width] that hold pixels".into(),
                    prediction,
                ));
            }
        };
        let fit = |frames: &'a Frames, fits: bool, expected: &str| match frames.broadcast(shape)? {
            Some(frames) if fits => Ok(frames),
            _ => Err(refuse(format!("{expected} {shape:?}"), frames)),
        };
        // Other ranks are refused: [batch, height, width] would line up with the channels.
        let fit_mask = |mask: &'a Frames| {
            let fits = [2, shape.len()].contains(&mask.shape().len());
            fit(mask, fits, "a mask of [height, width] or, with any size being 1, of")
        };
        Ok(Self {
            prediction: fit(prediction, true, "frames of")?,
            target: fit(target, target.shape() == shape, "a target of the prediction's shape")?,
            mask: mask.map(fit_mask).transpose()?,
            frames: leading.iter().rev().skip(1).product(),
            channels: leading.last().copied().unwrap_or(1),
            height,
            width,
        })
    }

    /// Rows of the mask as 0s and 1s, if there is one. A NaN stays NaN.
    pub fn selected(&self, plane: usize, rows: Range<usize>) -> Result<Option<Floats<'_>>> {
        let Some(mask) = &self.mask else { return Ok(None) };
        let mut mask = mask.rows(plane, rows)?.to_vec();
        cpu::vectorized(
            #[inline(always)]
            || {
                mask.iter_mut()
                    .for_each(|value| *value = if value.abs() > 0.0 { 1.0 } else { *value })
            },
        );
        Ok(Some(mask.into()))
    }

    /// Adds up `sums(plane, band)` over the channels of a frame, and over `rows` rows in bands.
    ///
    /// The bands and the order of the sum depend only on the frame's size.
    pub fn sum_bands<const N: usize>(
        &self,
        frame: usize,
        (rows, most_rows): (usize, usize),
        sums: impl Fn(usize, Range<usize>) -> Result<[f64; N]> + Sync,
    ) -> Result<[f64; N]> {
        let bands = rows.div_ceil(most_rows);
        let band = |index: usize| {
            let (channel, band) = (index / bands, index % bands);
            sums(frame * self.channels + channel, band * rows / bands..(band + 1) * rows / bands)
        };
        let step = (cpu::TASK_LEN / 2 * bands).div_ceil(rows * self.width);
        let tasks = cpu::map(cpu::ranges(self.channels * bands, step), |bands| {
            bands.map(&band).collect::<Vec<_>>()
        });
        let bands = tasks.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| bands.iter().map(|sums| sums[index]).sum()))
    }
}
