//! The cell's arithmetic for one step, and its gradient. Dense and convolutional cells share it.
//!
//! A row of gates is the input, forget, candidate and output gates in turn, each `units` long.

use nextframe_kernels::cpu::Row;
use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Sigmoid, Tanh};

pub(super) struct Forward<'a> {
    /// The input, forget and output gates' weights on the cell.
    pub peepholes: &'a [f32],
    /// A row of gates for each row of cells, or one for all.
    pub drive: &'a [f32],
    /// The recurrent product, which becomes the gates' values.
    pub gates: &'a mut [f32],
    pub cells_before: &'a [f32],
    pub cells: &'a mut [f32],
    pub hidden: &'a mut [f32],
}

impl SimdOp for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, units) = (isa.f32(), self.peepholes.len() / 3);
        let (row, peepholes) = (Row::new(isa, units), split::<3>(self.peepholes));
        let gates = self.gates.chunks_mut(4 * units).zip(self.drive.chunks(4 * units).cycle());
        let states = self.cells.chunks_mut(units).zip(self.hidden.chunks_mut(units));
        for (((gates, drive), (cells, hidden)), before) in
            gates.zip(states).zip(self.cells_before.chunks(units))
        {
            let (gates, drive) = (split_mut::<4>(gates), split::<4>(drive));
            for at in row {
                let mut sums = [ops.zero(); 4];
                for (gate, sum) in sums.iter_mut().enumerate() {
                    *sum = ops.add(at.load(gates[gate]), at.load(drive[gate]));
                }
                let before = at.load(before);
                let input =
                    Sigmoid::apply(isa, ops.mul_add(at.load(peepholes[0]), before, sums[0]));
                let forget =
                    Sigmoid::apply(isa, ops.mul_add(at.load(peepholes[1]), before, sums[1]));
                let candidate = Tanh::apply(isa, sums[2]);
                let cell = ops.mul_add(forget, before, ops.mul(input, candidate));
                let output = Sigmoid::apply(isa, ops.mul_add(at.load(peepholes[2]), cell, sums[3]));
                for (gate, value) in [input, forget, candidate, output].into_iter().enumerate() {
                    at.store(value, gates[gate]);
                }
                at.store(cell, cells);
                at.store(ops.mul(output, Tanh::apply(isa, cell)), hidden);
            }
        }
    }
}

/// Returns the peepholes' gradient.
pub(super) struct Backward<'a> {
    pub peepholes: &'a [f32],
    pub gates: &'a [f32],
    /// Before the step, and after it.
    pub cells: [&'a [f32]; 2],
    /// From the layer's output, and from the next step.
    pub to_hidden: [&'a [f32]; 2],
    /// The gradient of the cells after the step, which becomes that of the cells before it.
    pub to_cells: &'a mut [f32],
    /// The gradient of the gates before their activations.
    pub to_gates: &'a mut [f32],
}

impl SimdOp for Backward<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<f32> {
        let (ops, units) = (isa.f32(), self.peepholes.len() / 3);
        let (row, peepholes) = (Row::new(isa, units), split::<3>(self.peepholes));
        let mut to_peepholes = vec![0.0; 3 * units];
        let sums = split_mut::<3>(&mut to_peepholes);
        let outputs = self.to_cells.chunks_mut(units).zip(self.to_gates.chunks_mut(4 * units));
        for (index, (to_cells, to_gates)) in outputs.enumerate() {
            let gates = split::<4>(&self.gates[4 * index * units..][..4 * units]);
            let [before, cells] = self.cells.map(|cells| &cells[index * units..]);
            let to_hidden = self.to_hidden.map(|gradient| &gradient[index * units..]);
            let to_gates = split_mut::<4>(to_gates);
            for at in row {
                let (input, forget) = (at.load(gates[0]), at.load(gates[1]));
                let (candidate, output) = (at.load(gates[2]), at.load(gates[3]));
                let (before, cell) = (at.load(before), at.load(cells));
                let squashed = Tanh::apply(isa, cell);
                let to_hidden = ops.add(at.load(to_hidden[0]), at.load(to_hidden[1]));
                let to_output = through_sigmoid(isa, ops.mul(to_hidden, squashed), output);
                let to_cell = ops.add(
                    ops.mul_add(to_output, at.load(peepholes[2]), at.load(to_cells)),
                    through_tanh(isa, ops.mul(to_hidden, output), squashed),
                );
                let to_input = through_sigmoid(isa, ops.mul(to_cell, candidate), input);
                let to_forget = through_sigmoid(isa, ops.mul(to_cell, before), forget);
                let to_candidate = through_tanh(isa, ops.mul(to_cell, input), candidate);
                let to_before =
                    ops.mul_add(to_input, at.load(peepholes[0]), ops.mul(to_cell, forget));
                let to_before = ops.mul_add(to_forget, at.load(peepholes[1]), to_before);
                at.store(flush(isa, to_before), to_cells);
                for (gate, slope) in
                    [to_input, to_forget, to_candidate, to_output].into_iter().enumerate()
                {
                    at.store(flush(isa, slope), to_gates[gate]);
                }
                let seen = [(to_input, before), (to_forget, before), (to_output, cell)];
                for (gate, (slope, cell)) in seen.into_iter().enumerate() {
                    at.store(ops.mul_add(slope, cell, at.load(sums[gate])), sums[gate]);
                }
            }
        }
        to_peepholes
    }
}

#[inline(always)]
fn through_sigmoid<I: Isa>(isa: I, slope: I::F32, value: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.mul(ops.mul(slope, value), ops.sub(ops.one(), value))
}

#[inline(always)]
fn through_tanh<I: Isa>(isa: I, slope: I::F32, value: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.mul(slope, ops.mul_sub_from(value, value, ops.one()))
}

/// Gradients fade through time into subnormal numbers, which some CPUs are very slow with.
#[inline(always)]
fn flush<I: Isa>(isa: I, slope: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.select(ops.zero(), slope, ops.lt(ops.abs(slope), ops.splat(1e-30)))
}

#[inline(always)]
fn split<const PARTS: usize>(row: &[f32]) -> [&[f32]; PARTS] {
    let units = row.len() / PARTS;
    std::array::from_fn(|part| &row[part * units..][..units])
}

#[inline(always)]
fn split_mut<const PARTS: usize>(row: &mut [f32]) -> [&mut [f32]; PARTS] {
    let mut parts = row.chunks_mut(row.len() / PARTS);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
