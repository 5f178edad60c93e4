//! Slices seen as matrices.

/// A strided view of a matrix, in which rows or columns are contiguous.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// A row-major matrix. It panics if there are no rows, or `values` does not hold them.
    pub fn new(values: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(rows > 0 && (rows - 1) * row_stride + columns <= values.len());
        Self { values, shape: [rows, columns], strides: [row_stride, 1] }
    }

    /// All of `values`, as rows of `columns`.
    pub fn of_rows(values: &'a [f32], columns: usize) -> Self {
        Self::new(values, values.len() / columns, columns, columns)
    }

    /// The same values, with rows and columns swapped.
    #[must_use]
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// The slice that starts at the first element.
    pub fn values(&self) -> &'a [f32] {
        self.values
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The steps to the next row and to the next column.
    pub fn strides(&self) -> [usize; 2] {
        self.strides
    }
}

/// The sum of `rows`, which are `width` long.
pub fn column_sums(rows: &[f32], width: usize) -> Vec<f32> {
    // Narrow rows are summed sixteen at a time, as whole vectors.
    let group = if width < 16 && rows.len() > 16 * width { 16 * width } else { width };
    let sum = |rows: &[f32]| {
        let mut sums = vec![0.0; group];
        super::vectorized(
            #[inline(always)]
            || {
                for row in rows.chunks(group) {
                    sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
                }
            },
        );
        sums
    };
    // Sums of sums stay accurate over any number of rows.
    match rows.chunks(super::chunk_len(32 * group)) {
        tasks if tasks.len() < 2 && group == width => sum(rows),
        tasks => column_sums(&super::map(tasks, sum).concat(), width),
    }
}
