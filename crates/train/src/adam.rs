use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, Var};
use candle_nn::Optimizer;
use nextframe_kernels::cpu;

/// [`Adam`]'s settings. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamConfig {
    /// The step size.
    pub learning_rate: f64,
    /// The decay of the gradient's running mean, and of its square's.
    pub betas: [f64; 2],
    /// Added to the root of the running square.
    pub epsilon: f64,
}

impl Default for AdamConfig {
    fn default() -> Self {
        Self { learning_rate: 1e-3, betas: [0.9, 0.999], epsilon: 1e-8 }
    }
}

/// Adam as in PyTorch, in one threaded pass over each `f32` CPU variable.
///
/// A variable with no gradient is left alone, and its moments do not age.
#[derive(Debug)]
pub struct Adam {
    parameters: Vec<Parameter>,
    config: AdamConfig,
}

#[derive(Debug)]
struct Parameter {
    var: Var,
    mean: Tensor,
    square: Tensor,
    steps: f64,
}

impl Optimizer for Adam {
    type Config = AdamConfig;

    fn new(vars: Vec<Var>, config: AdamConfig) -> Result<Self> {
        if !(config.betas.iter().all(|beta| (0.0..1.0).contains(beta)) && config.epsilon > 0.0) {
            candle_core::bail!("Adam needs betas in [0, 1) and a positive epsilon, got {config:?}");
        }
        let parameter = |var: Var| {
            // A half type cannot hold epsilon, nor a small gradient's square.
            let dtype = if var.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
            let zeros = || Tensor::zeros(var.shape(), dtype, var.device());
            Ok(Parameter { mean: zeros()?, square: zeros()?, steps: 0.0, var })
        };
        let parameters = vars
            .into_iter()
            .filter(|var| var.dtype().is_float())
            .map(parameter)
            .collect::<Result<_>>()?;
        Ok(Self { parameters, config })
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        self.parameters.iter_mut().try_for_each(|parameter| match gradients.get(&parameter.var) {
            Some(gradient) => parameter.update(gradient, &self.config),
            None => Ok(()),
        })
    }

    fn learning_rate(&self) -> f64 {
        self.config.learning_rate
    }

    fn set_learning_rate(&mut self, learning_rate: f64) {
        self.config.learning_rate = learning_rate;
    }
}

impl Parameter {
    fn update(&mut self, gradient: &Tensor, config: &AdamConfig) -> Result<()> {
        if gradient.dims() != self.var.dims() {
            candle_core::bail!(
                "Adam: a variable of shape {:?} has a gradient of {:?}",
                self.var.dims(),
                gradient.dims()
            );
        }
        self.steps += 1.0;
        let [beta1, beta2] = config.betas;
        // Both bias corrections, folded into the step size and epsilon.
        let root = (1.0 - beta2.powf(self.steps)).sqrt();
        let (rate, epsilon) =
            (config.learning_rate * root / (1.0 - beta1.powf(self.steps)), config.epsilon * root);
        if !cpu::is_fused([self.var.as_tensor()]) {
            let gradient = gradient.detach().to_dtype(self.mean.dtype())?;
            self.mean = ((&self.mean * beta1)? + (&gradient * (1.0 - beta1))?)?;
            self.square = ((&self.square * beta2)? + (gradient.sqr()? * (1.0 - beta2))?)?;
            let step = ((&self.mean * rate)? / (self.square.sqrt()? + epsilon)?)?;
            return self.var.set(
                &(self.var.detach().to_dtype(step.dtype())? - step)?.to_dtype(self.var.dtype())?,
            );
        }
        let (step, gradient) = (
            [1.0 - beta1, 1.0 - beta2, rate, epsilon].map(|value| value as f32),
            &*cpu::read(gradient)?,
        );
        cpu::write(&self.var, |weights| {
            cpu::write(&self.mean, |means| {
                cpu::write(&self.square, |squares| {
                    let len = cpu::TASK_LEN;
                    let tasks = weights
                        .chunks_mut(len)
                        .zip(means.chunks_mut(len))
                        .zip(squares.chunks_mut(len))
                        .zip(gradient.chunks(len));
                    cpu::map(tasks, |(((weights, means), squares), gradient)| {
                        cpu::vectorized(
                            #[inline(always)]
                            || update(weights, means, squares, gradient, step),
                        );
                    });
                    Ok(())
                })
            })
        })
    }
}

#[inline(always)]
fn update(
    weights: &mut [f32],
    means: &mut [f32],
    squares: &mut [f32],
    gradient: &[f32],
    [mix1, mix2, rate, epsilon]: [f32; 4],
) {
    // A dead unit's moments would decay into subnormal numbers, which some CPUs are very slow with.
    let flush = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
    for (((weight, mean), square), slope) in
        weights.iter_mut().zip(means).zip(squares).zip(gradient)
    {
        *mean = flush(*mean + mix1 * (slope - *mean));
        *square = flush(*square + mix2 * (slope * slope - *square));
        *weight -= rate * *mean / (square.sqrt() + epsilon);
    }
}
