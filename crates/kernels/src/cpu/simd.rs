//! Safe vector loops, on the widest instructions that the running CPU has.
#![allow(unsafe_code)]

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp};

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

/// The sum of a vector's lanes. rten-simd's own is not always inlined, and is then several times slower.
#[inline(always)]
pub fn sum_lanes(vector: impl Simd<Elem = f32>) -> f32 {
    let lanes = vector.to_array();
    let (fours, _) = lanes.as_ref().as_chunks::<4>();
    let add = |a: [f32; 4], b: &[f32; 4]| [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]];
    let [a, b, c, d] = fours[1..].iter().fold(fours[0], add);
    (a + c) + (b + d)
}

/// `N` sums of vectors, which move into `f64` often enough to stay accurate at any length.
#[derive(Clone, Copy)]
pub struct Sum<I: Isa, const N: usize = 1> {
    isa: I,
    recent: [I::F32; N],
    count: u32,
    totals: [f64; N],
}

impl<I: Isa, const N: usize> Sum<I, N> {
    /// Zero.
    #[inline(always)]
    pub fn new(isa: I) -> Self {
        Self { isa, recent: [isa.f32().zero(); N], count: 0, totals: [0.0; N] }
    }

    /// Adds every lane of each vector to its sum.
    #[inline(always)]
    pub fn add_each(&mut self, vectors: [I::F32; N]) {
        for (recent, vector) in self.recent.iter_mut().zip(vectors) {
            *recent = self.isa.f32().add(*recent, vector);
        }
        self.count += 1;
        if self.count == 32 {
            *self = Self { totals: self.totals(), ..Self::new(self.isa) };
        }
    }

    /// The sums so far.
    #[inline(always)]
    pub fn totals(&self) -> [f64; N] {
        let mut totals = self.totals;
        for (total, recent) in totals.iter_mut().zip(self.recent) {
            *total += f64::from(sum_lanes(recent));
        }
        totals
    }
}

impl<I: Isa> Sum<I> {
    /// Adds every lane of `vector`.
    #[inline(always)]
    pub fn add(&mut self, vector: I::F32) {
        self.add_each([vector]);
    }

    /// The sum so far.
    #[inline(always)]
    pub fn total(&self) -> f64 {
        self.totals()[0]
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
            let (mut sum, inside) = (Sum::<I>::new(isa), Row::new(isa, width - 2 * margin));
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
