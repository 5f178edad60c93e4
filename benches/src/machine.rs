//! Rows that measure the machine's limits.

use std::hint::black_box;

use nextframe::kernels::cpu;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::row::{Row, Step, step};

/// This many multiply-adds, on values that never leave the registers.
pub(crate) fn multiply(row: &Row) -> Step {
    let share = row.size[0] / cpu::threads();
    step(move || cpu::map(0..cpu::threads(), |_| Chains(share).dispatch()))
}

struct Chains(usize);

impl SimdOp for Chains {
    type Output = f32;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f32 {
        let ops = isa.f32();
        let (mut chains, half) = (black_box([ops.one(); 12]), ops.splat(black_box(0.5)));
        for _ in 0..self.0 / (chains.len() * ops.len()) {
            for chain in &mut chains {
                *chain = ops.mul_add(*chain, half, half);
            }
        }
        ops.sum(black_box(chains)[0])
    }
}

/// Reads this many bytes, from whichever cache holds them.
pub(crate) fn stream(row: &Row) -> Step {
    let words = vec![1u32; row.size[0] / size_of::<u32>()];
    let share = words.len().div_ceil(cpu::threads());
    step(move || {
        cpu::map(words.chunks(share), |words| {
            cpu::vectorized(
                #[inline(always)]
                || words.iter().fold(0, |all, word| all | word),
            )
        })
    })
}
