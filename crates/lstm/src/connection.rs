//! The weights between two groups of units: dense, or a convolution that keeps the grid's size.

use std::sync::{Arc, OnceLock};

use candle_core::Tensor;
use candle_nn::{Init, VarBuilder};
use nextframe_kernels::cpu::{self, Matrix, Prepared, SameConvolution, gradient_of};
use nextframe_kernels::{Conv2d, Conv2dConfig, is_frozen};

use crate::Result;
use crate::product::{self, Packed};

/// It maps `[.., inputs]` if dense, and `[.., height, width, inputs]` if convolutional.
#[derive(Clone)]
pub(crate) struct Connection {
    /// `[outputs, inputs]`, or `[outputs, inputs, kernel, kernel]`.
    pub weight: Tensor,
    /// A frozen network's packed weight, once it has been needed.
    kept: Option<Arc<OnceLock<Arc<Packed>>>>,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.weight.fmt(f)
    }
}

/// A connection's weights in one direction, ready for many batches of one shape.
pub(crate) enum Map {
    Dense { weights: Arc<Packed>, inputs: usize },
    Convolution(Prepared),
}

impl Map {
    pub fn apply(&self, batch: &[f32]) -> Vec<f32> {
        match self {
            Self::Dense { weights, inputs } => {
                weights.multiply(Matrix::of_rows(batch, *inputs), None)
            }
            Self::Convolution(prepared) => prepared.apply(batch),
        }
    }
}

impl Connection {
    pub fn new(
        [inputs, outputs]: [usize; 2],
        kernel: Option<usize>,
        name: &str,
        vb: &VarBuilder,
    ) -> Result<Self> {
        let shape = match kernel {
            Some(kernel) => vec![outputs, inputs, kernel, kernel],
            None => vec![outputs, inputs],
        };
        let bound = (shape[1..].iter().product::<usize>() as f64).sqrt().recip();
        let weight = vb.get_with_hints(shape, name, Init::Uniform { lo: -bound, up: bound })?;
        Ok(Self { weight, kept: is_frozen(vb).then(Arc::default) })
    }

    pub fn of(weight: Tensor) -> Self {
        Self { weight, kept: None }
    }

    /// The outputs, with any `bias` added.
    pub fn forward(&self, inputs: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let [width, outputs] = self.widths();
        let mut shape = inputs.dims().to_vec();
        shape[inputs.rank() - 1] = outputs;
        if let Some(kernel) = self.kernel() {
            let config = Conv2dConfig { padding: kernel / 2, ..Conv2dConfig::default() };
            let layer = Conv2d::new(self.weight.clone(), bias.cloned(), config);
            return Ok(layer
                .forward_channels_last(&inputs.flatten_to(inputs.rank() - 4)?)?
                .reshape(shape)?);
        }
        match bias {
            Some(bias) if cpu::is_fused([inputs, &self.weight, bias]) => {
                self.fused(inputs, bias, shape)
            }
            _ => {
                let product =
                    inputs.reshape(((), width))?.matmul(&self.weight.t()?)?.reshape(shape)?;
                Ok(bias.map_or(Ok(product.clone()), |bias| product.broadcast_add(bias))?)
            }
        }
    }

    fn fused(&self, inputs: &Tensor, bias: &Tensor, shape: Vec<usize>) -> Result<Tensor> {
        let [width, outputs] = self.widths();
        let values = self
            .packed()?
            .multiply(Matrix::of_rows(&cpu::read(inputs)?, width), Some(&cpu::read(bias)?));
        let backward =
            move |[inputs, weight, bias]: [&Tensor; 3], _: &Tensor, gradient: &Tensor| {
                let (layer, gradient) = (Self::of(weight.clone()), &*cpu::read(gradient)?);
                Ok([
                    gradient_of(inputs, || Ok(layer.backward_map(inputs.dims())?.apply(gradient)))?,
                    gradient_of(weight, || {
                        Ok(layer.weight_gradient(inputs.dims(), &cpu::read(inputs)?, gradient))
                    })?,
                    gradient_of(bias, || Ok(cpu::column_sums(gradient, outputs)))?,
                ])
            };
        Ok(cpu::attach_backward("linear", [inputs, &self.weight, bias], values, shape, backward)?)
    }

    /// From batches of inputs of the shape `batch`, to their outputs.
    pub fn forward_map(&self, batch: &[usize]) -> Result<Map> {
        Ok(match self.convolution(batch) {
            Some(convolution) => Map::Convolution(convolution.forward(&cpu::read(&self.weight)?)),
            None => Map::Dense { weights: self.packed()?, inputs: self.widths()[0] },
        })
    }

    /// From the gradient of those outputs, to the inputs'.
    pub fn backward_map(&self, batch: &[usize]) -> Result<Map> {
        let (weights, [inputs, outputs]) = (cpu::read(&self.weight)?, self.widths());
        Ok(match self.convolution(batch) {
            Some(convolution) => Map::Convolution(convolution.backward(&weights)),
            None => {
                let weights = Packed::new(Matrix::of_rows(&weights, inputs).transposed());
                Map::Dense { weights: weights.into(), inputs: outputs }
            }
        })
    }

    /// The weight's gradient, summed over any number of such batches.
    pub fn weight_gradient(&self, batch: &[usize], inputs: &[f32], gradient: &[f32]) -> Vec<f32> {
        let [width, outputs] = self.widths();
        match self.convolution(batch) {
            Some(convolution) => convolution.weight_gradient(inputs, gradient),
            None => product::weight_gradient(
                Matrix::of_rows(inputs, width),
                Matrix::of_rows(gradient, outputs),
            ),
        }
    }

    fn packed(&self) -> Result<Arc<Packed>> {
        let weights = cpu::read(&self.weight)?;
        let pack = || Arc::new(Packed::new(Matrix::of_rows(&weights, self.widths()[0])));
        Ok(match &self.kept {
            // Not `get_or_init(pack)`: a rayon thread that waits inside it may pick up a job that re-enters it.
            Some(kept) => kept.get().cloned().unwrap_or_else(|| {
                let packed = pack();
                kept.get_or_init(|| packed).clone()
            }),
            None => pack(),
        })
    }

    fn convolution(&self, batch: &[usize]) -> Option<SameConvolution> {
        Some(SameConvolution::new(batch.try_into().ok()?, self.widths()[1], self.kernel()?))
    }

    fn kernel(&self) -> Option<usize> {
        self.weight.dims().get(2).copied()
    }

    /// The inputs and the outputs.
    fn widths(&self) -> [usize; 2] {
        [self.weight.dims()[1], self.weight.dims()[0]]
    }
}
