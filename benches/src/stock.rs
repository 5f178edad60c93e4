//! Each formula as a candle user would write it, to time ours against. All take 4-axis tensors.

use candle_core::{Result, Tensor};
use nextframe::kernels::cpu::SsimWindow;

fn edges(images: &Tensor, axis: usize) -> Result<Tensor> {
    let len = images.dim(axis)? - 1;
    (images.narrow(axis, 1, len)? - images.narrow(axis, 0, len)?)?.abs()
}

/// `|a - b|^p` for each element.
pub fn power(a: &Tensor, b: &Tensor, p: f64) -> Result<Tensor> {
    match p {
        1.0 => (a - b)?.abs(),
        2.0 => (a - b)?.sqr(),
        _ => (a - b)?.abs()?.powf(p),
    }
}

/// The mean gradient difference loss.
pub fn gdl(a: &Tensor, b: &Tensor, alpha: f64) -> Result<Tensor> {
    let along = |axis| power(&edges(a, axis)?, &edges(b, axis)?, alpha)?.sum_all();
    (along(2)? + along(3)?)? / a.elem_count() as f64
}

/// Wang's SSIM of each window, as two separable convolutions.
pub fn ssim(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let taps = Tensor::new(SsimWindow::Gaussian.taps(), a.device())?.to_dtype(a.dtype())?;
    let (batch, _, height, width) = a.dims4()?;
    let blur = |x: &Tensor| {
        let across =
            x.reshape(((), 1, height, width))?.conv2d(&taps.reshape((1, 1, 1, 11))?, 0, 1, 1, 1)?;
        across.conv2d(&taps.reshape((1, 1, 11, 1))?, 0, 1, 1, 1)?.reshape((batch, ()))
    };
    let (mean_a, mean_b) = (blur(a)?, blur(b)?);
    let (product, squares) = ((&mean_a * &mean_b)?, (mean_a.sqr()? + mean_b.sqr()?)?);
    let covariance = (blur(&(a * b)?)? - &product)?;
    let variances = (blur(&(a.sqr()? + b.sqr()?)?)? - &squares)?;
    (product.affine(2.0, 1e-4)? * covariance.affine(2.0, 9e-4)?)?
        / ((squares + 1e-4)? * (variances + 9e-4)?)?
}

/// The error inside the sharpness score, for each pixel that has one.
pub fn edge_error(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (_, _, height, width) = a.dims4()?;
    let strength = |x: &Tensor| {
        edges(x, 2)?.narrow(3, 1, width - 1)? + edges(x, 3)?.narrow(2, 1, height - 1)?
    };
    (strength(a)? - strength(b)?)?.abs()
}
