//! Safe vector loops, on the widest instructions that the running CPU has.
#![allow(unsafe_code)]

use rten_simd::ops::BitOps;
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
            if self.is_whole() { isa.f32().load_ptr(first) } else { isa.f32().load_ptr_mask(first, tail) }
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
