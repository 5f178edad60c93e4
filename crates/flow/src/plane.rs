//! A grey image with a border, so that loops near its edges need no cases.

use candle_core::Tensor;
use nextframe_kernels::cpu;

use crate::Result;

#[derive(Clone)]
pub(crate) struct Plane {
    pub values: Vec<f32>,
    pub height: usize,
    pub width: usize,
    pub border: usize,
}

impl Plane {
    pub fn zeros(height: usize, width: usize, border: usize) -> Self {
        Self {
            values: vec![0.0; (height + 2 * border) * ((width + 2 * border) | 1)],
            height,
            width,
            border,
        }
    }

    /// Copies row-major `pixels`, and repeats their edges through the border.
    pub fn new(pixels: &[f32], height: usize, width: usize, border: usize) -> Self {
        let mut plane = Self::zeros(height, width, border);
        for (y, row) in pixels.chunks_exact(width).enumerate() {
            plane.row_mut(y).copy_from_slice(row);
        }
        plane.repeat_edges();
        plane
    }

    /// The pixels as a `[1, 1, height, width]` tensor.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let rows: Vec<_> = (0..self.height).map(|y| self.row(y)).collect();
        Ok(cpu::tensor(rows.concat(), (1, 1, self.height, self.width))?)
    }

    /// It is odd, which a [`Board`](crate::board::Board) needs.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        (self.width + 2 * self.border) | 1
    }

    #[inline(always)]
    pub fn index(&self, y: usize, x: usize) -> usize {
        (y + self.border) * self.stride() + x + self.border
    }

    #[inline(always)]
    pub fn row(&self, y: usize) -> &[f32] {
        &self.values[self.index(y, 0)..][..self.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, y: usize) -> &mut [f32] {
        let start = self.index(y, 0);
        &mut self.values[start..][..self.width]
    }

    pub fn repeat_edges(&mut self) {
        let (border, stride, last) = (self.border, self.stride(), self.border + self.height - 1);
        let end = border + self.width;
        for row in self.values.chunks_exact_mut(stride).skip(border).take(self.height) {
            let (left, right) = (row[border], row[end - 1]);
            row[..border].fill(left);
            row[end..].fill(right);
        }
        for y in 0..border {
            self.values.copy_within(border * stride..(border + 1) * stride, y * stride);
            self.values.copy_within(last * stride..(last + 1) * stride, (last + 1 + y) * stride);
        }
    }

    /// The slope along x (axis 0) or y (axis 1), blended across the other axis by `smoothing`.
    #[inline(always)]
    pub fn slope(&self, axis: usize, smoothing: f32) -> Self {
        let (along, across) = if axis == 0 { (1, self.stride()) } else { (self.stride(), 1) };
        let (first, mut slopes) =
            (self.stride() + 1, Self::zeros(self.height, self.width, self.border));
        let len = self.values.len() - 2 * first;
        let line = |centre: usize| {
            (&self.values[centre - along..][..len], &self.values[centre + along..][..len])
        };
        let (before, middle, after) = (line(first - across), line(first), line(first + across));
        for (i, slope) in slopes.values[first..][..len].iter_mut().enumerate() {
            *slope = 0.5 * (1.0 - smoothing) * (middle.1[i] - middle.0[i]);
            if smoothing > 0.0 {
                *slope +=
                    0.25 * smoothing * ((before.1[i] - before.0[i]) + (after.1[i] - after.0[i]));
            }
        }
        slopes.repeat_edges();
        slopes
    }

    /// The pixel at or before a position, and how far down and to the right of it that lies. The
    /// position is clamped so that a `side`x`side` block there fits.
    #[inline(always)]
    pub fn locate(&self, y: f32, x: f32, side: usize) -> (usize, [f32; 2]) {
        let split = |at: f32, size: usize| {
            let (at, last) = (at + self.border as f32, (size + 2 * self.border - side - 1) as f32);
            // A NaN becomes 0 too.
            let at = if at > 0.0 { at } else { 0.0 };
            let at = if at < last { at } else { last };
            (at as i32, at - (at as i32) as f32)
        };
        let ((y, down), (x, right)) = (split(y, self.height), split(x, self.width));
        (y as usize * self.stride() + x as usize, [down, right])
    }
}
