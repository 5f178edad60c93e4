use candle_core::Tensor;

/// What can go wrong in an operation on tensors.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tensor has a shape that the operation cannot take.
    #[error("{op}: expected {expected}, got shape {got:?}")]
    Shape {
        /// The operation.
        op: &'static str,
        /// What it takes.
        expected: String,
        /// The shape it was given.
        got: Vec<usize>,
    },
    /// A setting or a value is out of range.
    #[error("{op}: {problem}")]
    Argument {
        /// The operation.
        op: &'static str,
        /// What is wrong.
        problem: String,
    },
    /// candle failed.
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An [`Error::Shape`] for `tensor`.
    pub fn shape(op: &'static str, expected: impl Into<String>, tensor: &Tensor) -> Self {
        Self::Shape { op, expected: expected.into(), got: tensor.dims().to_vec() }
    }

    /// An [`Error::Argument`].
    pub fn argument(op: &'static str, problem: impl Into<String>) -> Self {
        Self::Argument { op, problem: problem.into() }
    }
}

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Candle(error) => error,
            error => Self::wrap(error),
        }
    }
}

/// The four sizes of a batch of float images, none of them zero.
pub(crate) fn image_dims(op: &'static str, images: &Tensor) -> Result<[usize; 4]> {
    if !images.dtype().is_float() {
        return Err(Error::argument(op, format!("expected floats, got {:?}", images.dtype())));
    }
    match images.dims().try_into() {
        Ok(dims) if images.elem_count() > 0 => Ok(dims),
        _ => Err(Error::shape(op, "a non-empty batch of images, with four axes", images)),
    }
}

/// How many pooling windows fit down and across `images`.
pub(crate) fn pooled_size(
    op: &'static str,
    images: &Tensor,
    kernel: usize,
    stride: usize,
) -> Result<[usize; 2]> {
    let [_, _, height, width] = image_dims(op, images)?;
    if kernel == 0 || stride == 0 {
        return Err(Error::argument(op, "the kernel and the stride must be at least 1"));
    }
    if kernel > height.min(width) {
        return Err(Error::shape(op, format!("images of at least {kernel}x{kernel}"), images));
    }
    Ok([height, width].map(|size| (size - kernel) / stride + 1))
}
