//! A plane as a chessboard, with each colour's cells side by side in memory.
//!
//! A plane's stride is odd, so the colours are its even and its odd places. Loops run straight
//! through its border of 1.

use nextframe_kernels::cpu;

use crate::plane::Plane;

/// The fewest cells that repay a task.
const TASK_CELLS: usize = 1 << 10;

/// One colour's values, then the other's.
pub(crate) type Board = [Vec<f32>; 2];

pub(crate) fn split(plane: &Plane) -> Board {
    let (pairs, rest) = plane.values.as_chunks::<2>();
    let colour = |colour: usize| {
        let mut values = Vec::with_capacity(pairs.len() + 1);
        values.extend(pairs.iter().map(|pair| pair[colour]));
        values.push(rest.get(colour).copied().unwrap_or(0.0));
        values
    };
    [colour(0), colour(1)]
}

pub(crate) fn join([even, odd]: &Board, plane: &mut Plane) {
    for ((even, odd), pair) in even.iter().zip(odd).zip(plane.values.as_chunks_mut().0) {
        *pair = [*even, *odd];
    }
}

/// A run of cells of one colour.
#[derive(Clone, Copy)]
pub(crate) struct Cells {
    pub colour: usize,
    start: usize,
    len: usize,
    /// Half the stride, rounded up.
    reach: usize,
}

impl Cells {
    /// Those from the plane's first pixel to its last.
    pub fn of(plane: &Plane, colour: usize) -> Self {
        let (reach, end) = (plane.stride().div_ceil(2), plane.index(plane.height - 1, plane.width));
        Self { colour, start: reach, len: (end + 1 - colour) / 2 - reach, reach }
    }

    /// Calls `update` in parallel on parts of the run, with their parts of the `outputs`.
    pub fn update<const N: usize>(
        self,
        outputs: [&mut Vec<f32>; N],
        update: impl Fn(Self, [&mut [f32]; N]) + Sync,
    ) {
        let step = self.len.div_ceil((self.len / TASK_CELLS).clamp(1, cpu::threads()));
        let mut outputs = outputs.map(|output| output[self.start..][..self.len].chunks_mut(step));
        let parts = cpu::ranges(self.len, step).map(|part| {
            let cells = Self { start: self.start + part.start, len: part.len(), ..self };
            (cells, outputs.each_mut().map(|output| output.next().unwrap_or_default()))
        });
        cpu::map(parts, |(cells, outputs)| {
            cpu::vectorized(
                #[inline(always)]
                || update(cells, outputs),
            );
        });
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn own(self, board: &Board) -> &[f32] {
        &board[self.colour][self.start..][..self.len]
    }

    /// Each cell's neighbour to the left, right, above and below, among the `other` colour's values.
    #[inline(always)]
    pub fn among(self, other: &[f32]) -> [&[f32]; 4] {
        let (right, from) = (self.start + self.colour, |start: usize| &other[start..][..self.len]);
        [from(right - 1), from(right), from(right - self.reach), from(right + self.reach - 1)]
    }

    #[inline(always)]
    pub fn around(self, board: &Board) -> [&[f32]; 4] {
        self.among(&board[1 - self.colour])
    }
}
