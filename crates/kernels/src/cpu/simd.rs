//! Safe vector loops, on the widest instructions that the running CPU has.
#![allow(unsafe_code)]

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

/// Runs plain loops with the compiler free to use the running CPU's widest vectors.
///
/// Mark `body`, and what it calls, `#[inline(always)]`: code that is not inlined stays narrow.
pub fn vectorized<T>(body: impl FnOnce() -> T) -> T {
    struct Body<F>(F);

    impl<T, F: FnOnce() -> T> SimdOp for Body<F> {
        type Output = T;

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) -> T {
            self.0()
        }
    }

    Body(body).dispatch()
}

/// The positions `0..len`, a vector at a time. The last [`Chunk`] may be partial.
#[derive(Clone, Copy)]
pub struct Row<I: Isa> {
    isa: I,
    start: usize,
    len: usize,
    tail: I::M32,
}

impl<I: Isa> Row<I> {
    /// Building the tail's mask is slow: make a row once, and copy it.
    #[inline(always)]
    pub fn new(isa: I, len: usize) -> Self {
        let ops = isa.f32();
        Self { isa, start: 0, len, tail: ops.first_n_mask(len % ops.len()) }
    }

    /// The number of positions.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl<I: Isa> Iterator for Row<I> {
    type Item = Chunk<I>;

    #[inline(always)]
    fn next(&mut self) -> Option<Chunk<I>> {
        if self.start >= self.len {
            return None;
        }
        let chunk = Chunk(*self);
        self.start += self.isa.f32().len();
        Some(chunk)
    }
}

/// One vector's worth of a [`Row`]. Loads and stores panic on a slice shorter than the row.
#[derive(Clone, Copy)]
pub struct Chunk<I: Isa>(Row<I>);

impl<I: Isa> Chunk<I> {
    #[inline(always)]
    fn is_whole(self) -> bool {
        self.0.start + self.0.isa.f32().len() <= self.0.len
    }

    /// This chunk of `values`, with zeros past the row's end.
    #[inline(always)]
    pub fn load(self, values: &[f32]) -> I::F32 {
        let Row { isa, start, len, tail } = self.0;
        assert!(len <= values.len());
        // SAFETY: the lanes read lie in `start..len`, which the assertion puts inside `values`.
        unsafe {
            let first = values.as_ptr().add(start);
            if self.is_whole() {
                isa.f32().load_ptr(first)
            } else {
                isa.f32().load_ptr_mask(first, tail)
            }
        }
    }

    /// Writes the lanes that lie inside the row.
    #[inline(always)]
    pub fn store(self, vector: I::F32, values: &mut [f32]) {
        let Row { isa, start, len, tail } = self.0;
        assert!(len <= values.len());
        // SAFETY: the lanes written lie in `start..len`, which the assertion puts inside `values`.
        unsafe {
            let first = values.as_mut_ptr().add(start);
            if self.is_whole() {
                isa.f32().store_ptr(vector, first);
            } else {
                isa.f32().store_ptr_mask(vector, first, tail);
            }
        }
    }

    /// Zeroes the lanes past the row's end.
    #[inline(always)]
    pub fn trim(self, vector: I::F32) -> I::F32 {
        let ops = self.0.isa.f32();
        if self.is_whole() { vector } else { ops.select(vector, ops.zero(), self.0.tail) }
    }
}

/// A sum of vectors that moves into `f64` often enough to stay accurate at any length.
#[derive(Clone, Copy)]
pub struct Sum<I: Isa> {
    isa: I,
    recent: I::F32,
    count: u32,
    total: f64,
}

impl<I: Isa> Sum<I> {
    /// Zero.
    #[inline(always)]
    pub fn new(isa: I) -> Self {
        Self { isa, recent: isa.f32().zero(), count: 0, total: 0.0 }
    }

    /// Adds every lane of `vector`.
    #[inline(always)]
    pub fn add(&mut self, vector: I::F32) {
        self.recent = self.isa.f32().add(self.recent, vector);
        self.count += 1;
        if self.count == 16 {
            *self = Self { total: self.total(), ..Self::new(self.isa) };
        }
    }

    /// The sum so far.
    #[inline(always)]
    pub fn total(&self) -> f64 {
        self.total + f64::from(self.isa.f32().sum(self.recent))
    }
}

/// The sum of rows `width` long, leaving out `margin` values at both ends of each.
pub fn sum_inside(rows: &[f32], width: usize, margin: usize) -> f64 {
    struct Inside<'a>(&'a [f32], usize, usize);

    impl SimdOp for Inside<'_> {
        type Output = f64;

        #[inline(always)]
        fn eval<I: Isa>(self, isa: I) -> f64 {
            let Self(rows, width, margin) = self;
            let (mut sum, inside) = (Sum::new(isa), Row::new(isa, width - 2 * margin));
            for row in rows.chunks_exact(width) {
                for chunk in inside {
                    sum.add(chunk.load(&row[margin..]));
                }
            }
            sum.total()
        }
    }

    Inside(rows, width, margin).dispatch()
}
