//! The SSIM kernel that the metric and the loss share.
//!
//! With `s = a + b` and `d = a - b`, SSIM is `(1 - l)(1 - c)`, where
//! `l = μd² / ((μs² + μd²) / 2 + C1)` and `c = σd² / ((σs² + σd²) / 2 + C2)`. Identical images give
//! exactly 1. Each variance is taken about the window's own centre pixel, not as `E[x²] - μ²`, whose
//! rounding in `f32` is a visible part of `C2` on bright, flat regions.

use std::ops::Range;

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::{Chunk, Row, Scratch, Sum};

const C1: f64 = 0.01 * 0.01;
const C2: f64 = 0.03 * 0.03;

/// How SSIM weighs the pixels around a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SsimWindow {
    /// 11x11 with σ = 1.5, and population variances.
    Gaussian,
    /// 7x7 with equal weights, and sample variances.
    Uniform,
}

impl SsimWindow {
    /// The pixels on each side of the centre.
    pub fn radius(self) -> usize {
        if self == Self::Gaussian { 5 } else { 3 }
    }

    /// The weights along one axis, which sum to 1.
    pub fn taps(self) -> Vec<f64> {
        let radius = self.radius() as i32;
        let weight =
            |at: i32| if self == Self::Gaussian { (-f64::from(at * at) / 4.5).exp() } else { 1.0 };
        let total: f64 = (-radius..=radius).map(weight).sum();
        (-radius..=radius).map(|at| weight(at) / total).collect()
    }

    /// `[C1, C2]` for a data range of 1, with any correction of the variances folded into `C2`.
    pub fn constants(self) -> [f64; 2] {
        [C1, if self == Self::Gaussian { C2 } else { C2 * 48.0 / 49.0 }]
    }
}

/// The same rows of two planes, at least a window high and wide.
#[derive(Clone, Copy)]
pub struct SsimBand<'a> {
    /// The window.
    pub window: SsimWindow,
    /// The span of the pixel values.
    pub range: f32,
    /// The two planes' rows.
    pub planes: [&'a [f32]; 2],
    /// Each pixel's weight for the window centred on it. `None` weighs all as 1.
    pub weights: Option<&'a [f32]>,
    /// The length of a row.
    pub width: usize,
    /// The first row that belongs to this band. Windows that start above it are not summed.
    pub first_row: usize,
}

impl SsimBand<'_> {
    /// The weighted sum of `1 - SSIM` over the windows that lie wholly inside the rows.
    ///
    /// With `gradient = (scale, rows)`, it also writes `scale` times the gradient of the sum over
    /// all those windows, with respect to the first plane, for the rows from `first_row` on.
    pub fn dissimilarity(self, gradient: Option<(f32, &mut [f32])>) -> f64 {
        match self.window {
            SsimWindow::Gaussian => Kernel::<11> { band: self, gradient }.dispatch(),
            SsimWindow::Uniform => Kernel::<7> { band: self, gradient }.dispatch(),
        }
    }
}

/// Equal rows in one buffer. Row numbers wrap, so it can hold the latest rows of an image.
struct Ring<const ROWS: usize> {
    values: Scratch,
    stride: usize,
}

impl<const ROWS: usize> Ring<ROWS> {
    fn new(len: usize) -> Self {
        let stride = len.next_multiple_of(16) | 16;
        Self { values: Scratch::zeroed(ROWS * stride), stride }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[f32] {
        &self.values[row % ROWS * self.stride..][..self.stride]
    }

    #[inline(always)]
    fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row % ROWS * self.stride..][..self.stride]
    }

    /// All rows, from `first` on.
    #[inline(always)]
    fn rows(&self, first: usize, len: usize) -> [&[f32]; ROWS] {
        let mut rows = [&[][..]; ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &self.row(first + index)[..len];
        }
        rows
    }
}

/// `len` values of `row` from each of its first `SIZE` positions.
#[inline(always)]
fn shifts<const SIZE: usize>(row: &[f32], len: usize) -> [&[f32]; SIZE] {
    let mut shifts = [row; SIZE];
    for (index, shift) in shifts.iter_mut().enumerate() {
        *shift = &row[index..][..len];
    }
    shifts
}

/// A symmetric filter along one axis.
#[derive(Clone, Copy)]
struct Filter<I: Isa, const SIZE: usize> {
    isa: I,
    taps: [I::F32; SIZE],
}

impl<I: Isa, const SIZE: usize> Filter<I, SIZE> {
    #[inline(always)]
    fn mean(&self, chunk: Chunk<I>, lines: &[&[f32]; SIZE]) -> I::F32 {
        let ops = self.isa.f32();
        let mut mean = ops.mul(self.taps[SIZE / 2], chunk.load(lines[SIZE / 2]));
        for tap in 0..SIZE / 2 {
            let pair = ops.add(chunk.load(lines[tap]), chunk.load(lines[SIZE - 1 - tap]));
            mean = ops.mul_add(self.taps[tap], pair, mean);
        }
        mean
    }

    #[inline(always)]
    fn mean_and_variance(&self, chunk: Chunk<I>, lines: &[&[f32]; SIZE]) -> (I::F32, I::F32) {
        let ops = self.isa.f32();
        let (centre, mut shift, mut square) = (chunk.load(lines[SIZE / 2]), ops.zero(), ops.zero());
        for tap in 0..SIZE / 2 {
            let before = ops.sub(chunk.load(lines[tap]), centre);
            let after = ops.sub(chunk.load(lines[SIZE - 1 - tap]), centre);
            shift = ops.mul_add(self.taps[tap], ops.add(before, after), shift);
            square = ops.mul_add(
                self.taps[tap],
                ops.mul_add(before, before, ops.mul(after, after)),
                square,
            );
        }
        (ops.add(centre, shift), ops.mul_sub_from(shift, shift, square))
    }
}

struct Kernel<'a, const SIZE: usize> {
    band: SsimBand<'a>,
    gradient: Option<(f32, &'a mut [f32])>,
}

impl<const SIZE: usize> SimdOp for Kernel<'_, SIZE> {
    type Output = f64;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f64 {
        let Self { band, gradient } = self;
        let (height, mut total) = (band.planes[0].len() / band.width, 0.0);
        let mut pass = Pass::<I, SIZE>::new(isa, band);
        let mut gradient = gradient.map(|(scale, rows)| (scale, rows, Spread::new(band.width)));
        for y in 0..SIZE - 1 {
            pass.read_row(y);
        }
        for y in 0..height {
            let has_windows = y + SIZE <= height;
            if has_windows {
                pass.read_row(y + SIZE - 1);
                pass.filter_columns(y);
                let sum = if gradient.is_some() {
                    pass.score_row::<true>(y)
                } else {
                    pass.score_row::<false>(y)
                };
                total += if y >= band.first_row { sum } else { 0.0 };
            }
            if let Some((scale, rows, spread)) = &mut gradient {
                pass.spread_across(y, has_windows, spread);
                let place = y.checked_sub(band.first_row).map(|y| pass.pixels(y));
                if let Some(row) = place.and_then(|place| rows.get_mut(place)) {
                    pass.spread_down(y, spread, *scale, row);
                }
            }
        }
        total
    }
}

/// For the latest rows of windows, the three [`Pass::slopes`] spread across the pixels.
struct Spread<const SIZE: usize>([Ring<SIZE>; 3]);

impl<const SIZE: usize> Spread<SIZE> {
    fn new(width: usize) -> Self {
        Self([Ring::new(width), Ring::new(width), Ring::new(width)])
    }
}

/// One walk down a band. Arrays of two are for `s`, then `d`.
struct Pass<'a, I: Isa, const SIZE: usize> {
    band: SsimBand<'a>,
    filter: Filter<I, SIZE>,
    /// A row of pixels, the same rounded up to whole vectors, and a row of windows.
    row: Row<I>,
    whole_row: Row<I>,
    windows: Row<I>,
    /// The first pixel. The gradient is taken about it, so that it cancels exactly on flat images.
    origin: [f32; 2],
    latest: [Ring<SIZE>; 2],
    /// The mean, then the variance, down each column of a row of windows.
    columns: [[Ring<1>; 2]; 2],
    /// A window's gradient at a pixel is its tap times `slopes[0] + slopes[1] s + slopes[2] d`.
    /// Each row has `SIZE - 1` zeros at both ends.
    slopes: Ring<3>,
}

impl<'a, I: Isa, const SIZE: usize> Pass<'a, I, SIZE> {
    #[inline(always)]
    fn new(isa: I, band: SsimBand<'a>) -> Self {
        let mut taps = [isa.f32().zero(); SIZE];
        for (tap, weight) in taps.iter_mut().zip(band.window.taps()) {
            *tap = isa.f32().splat(weight as f32);
        }
        let ([a, b], width, scale) = (band.planes, band.width, band.range.recip());
        let ring = || Ring::new(width);
        Self {
            band,
            filter: Filter { isa, taps },
            row: Row::new(isa, width),
            whole_row: Row::new(isa, width.next_multiple_of(16)),
            windows: Row::new(isa, width + 1 - SIZE),
            origin: [(a[0] + b[0]) * scale, (a[0] - b[0]) * scale],
            latest: [Ring::new(width), Ring::new(width)],
            columns: [[ring(), ring()], [ring(), ring()]],
            slopes: Ring::new(width + SIZE + 16),
        }
    }

    #[inline(always)]
    fn pixels(&self, y: usize) -> Range<usize> {
        y * self.band.width..(y + 1) * self.band.width
    }

    #[inline(always)]
    fn read_row(&mut self, y: usize) {
        let ops = self.filter.isa.f32();
        let (a, b) = (&self.band.planes[0][self.pixels(y)], &self.band.planes[1][self.pixels(y)]);
        let [sums, differences] = &mut self.latest;
        let (sums, differences, scale) =
            (sums.row_mut(y), differences.row_mut(y), ops.splat(self.band.range.recip()));
        for chunk in self.row {
            let (a, b) = (chunk.load(a), chunk.load(b));
            chunk.store(ops.mul(ops.add(a, b), scale), sums);
            chunk.store(ops.mul(ops.sub(a, b), scale), differences);
        }
    }

    #[inline(always)]
    fn filter_columns(&mut self, y: usize) {
        for (latest, [means, variances]) in self.latest.iter().zip(&mut self.columns) {
            let rows = latest.rows(y, self.whole_row.len());
            let (means, variances) = (means.row_mut(0), variances.row_mut(0));
            for chunk in self.whole_row {
                let (mean, variance) = self.filter.mean_and_variance(chunk, &rows);
                chunk.store(mean, means);
                chunk.store(variance, variances);
            }
        }
    }

    /// Sums the row of windows whose top is `y`, and fills `slopes` if asked.
    #[inline(always)]
    fn score_row<const SLOPES: bool>(&mut self, y: usize) -> f64 {
        let (filter, ops, count) = (self.filter, self.filter.isa.f32(), self.windows.len());
        let [c1, c2] = self.band.window.constants();
        let (c1, c2, half) = (ops.splat(c1 as f32), ops.splat(c2 as f32), ops.splat(0.5));
        let weights =
            self.band.weights.map(|weights| &weights[self.pixels(y + SIZE / 2)][SIZE / 2..]);
        let [[s_means, s_variances], [d_means, d_variances]] = &self.columns;
        let (s_means, s_variances) =
            (shifts(s_means.row(0), count), shifts(s_variances.row(0), count));
        let (d_means, d_variances) =
            (shifts(d_means.row(0), count), shifts(d_variances.row(0), count));
        let mut sum = Sum::<I>::new(filter.isa);
        for chunk in self.windows {
            // A window's variance is that of its columns' means plus the mean of their variances.
            let (mean_s, between_s) = filter.mean_and_variance(chunk, &s_means);
            let (mean_d, between_d) = filter.mean_and_variance(chunk, &d_means);
            let variance_s = ops.add(between_s, filter.mean(chunk, &s_variances));
            let variance_d = ops.add(between_d, filter.mean(chunk, &d_variances));
            let square_d = ops.mul(mean_d, mean_d);
            let brightness = ops.mul_add(half, ops.mul_add(mean_s, mean_s, square_d), c1);
            let contrast = ops.mul_add(half, ops.add(variance_s, variance_d), c2);
            let (l, c) = (ops.div(square_d, brightness), ops.div(variance_d, contrast));
            let weight = match weights {
                Some(weights) => chunk.load(weights),
                None => ops.one(),
            };
            let loss = ops.mul_add(c, ops.sub(ops.one(), l), l);
            sum.add(
                chunk.trim(ops.mul(weight, ops.select(ops.zero(), loss, ops.lt(loss, ops.zero())))),
            );
            if SLOPES {
                let through_l = ops.div(ops.mul_sub_from(weight, c, weight), brightness);
                let through_c = ops.div(ops.mul_sub_from(weight, l, weight), contrast);
                let two = ops.splat(2.0);
                let of_means = ops.mul(
                    through_l,
                    ops.mul_sub_from(l, ops.add(mean_s, mean_d), ops.mul(two, mean_d)),
                );
                let (of_s, of_d) =
                    (ops.neg(ops.mul(through_c, c)), ops.mul(through_c, ops.sub(two, c)));
                let constant =
                    ops.mul_sub_from(of_s, ops.sub(mean_s, ops.splat(self.origin[0])), of_means);
                let constant =
                    ops.mul_sub_from(of_d, ops.sub(mean_d, ops.splat(self.origin[1])), constant);
                for (index, slope) in [constant, of_s, of_d].iter().enumerate() {
                    chunk.store(*slope, &mut self.slopes.row_mut(index)[SIZE - 1..]);
                }
            }
        }
        sum.total()
    }

    #[inline(always)]
    fn spread_across(&self, y: usize, has_windows: bool, spread: &mut Spread<SIZE>) {
        for (index, ring) in spread.0.iter_mut().enumerate() {
            let (row, slopes) =
                (ring.row_mut(y), shifts(self.slopes.row(index), self.whole_row.len()));
            if has_windows {
                for chunk in self.whole_row {
                    chunk.store(self.filter.mean(chunk, &slopes), row);
                }
            } else {
                row.fill(0.0);
            }
        }
    }

    #[inline(always)]
    fn spread_down(&self, y: usize, spread: &Spread<SIZE>, scale: f32, gradient: &mut [f32]) {
        let (ops, width) = (self.filter.isa.f32(), self.band.width);
        let [constants, of_s, of_d] = &spread.0;
        let (constants, of_s, of_d) =
            (constants.rows(y + 1, width), of_s.rows(y + 1, width), of_d.rows(y + 1, width));
        let (sums, differences) = (self.latest[0].row(y), self.latest[1].row(y));
        for chunk in self.row {
            let s = ops.sub(chunk.load(sums), ops.splat(self.origin[0]));
            let d = ops.sub(chunk.load(differences), ops.splat(self.origin[1]));
            let slope =
                ops.mul_add(s, self.filter.mean(chunk, &of_s), self.filter.mean(chunk, &constants));
            let slope = ops.mul_add(d, self.filter.mean(chunk, &of_d), slope);
            chunk.store(ops.mul(slope, ops.splat(scale / self.band.range)), gradient);
        }
    }
}
