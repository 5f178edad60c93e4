use std::collections::{BTreeMap, HashMap};

use candle_core::{Device, Tensor, Var};
use candle_nn::Optimizer;

use crate::descent::sum_of_squares;
use crate::ranks::sum_numbers;
use crate::{
    AnyOptimizer, Error, Method, Objective, Outcome, Progress, Ranks, Restraints, Result, Schedule,
};

/// One network's named weights, with their optimiser and schedule: what a checkpoint holds of it.
#[derive(Debug)]
pub struct Learner {
    name: String,
    /// In order, so that every process sums the gradients alike.
    vars: BTreeMap<String, Var>,
    optimizer: AnyOptimizer,
    schedule: Schedule,
}

impl Learner {
    /// `name` tells it from any other network in the run.
    pub fn new(
        name: &str,
        vars: impl IntoIterator<Item = (String, Var)>,
        method: Method,
        schedule: Schedule,
    ) -> Result<Self> {
        schedule.validate()?;
        let floats = vars.into_iter().filter(|(_, var)| var.dtype().is_float());
        let vars: BTreeMap<_, _> = floats.collect();
        let optimizer = AnyOptimizer::new(vars.values().cloned().collect(), method)?;
        Ok(Self { name: name.into(), vars, optimizer, schedule })
    }

    /// Adds weight decay or clipping.
    pub fn restrained(self, restraints: Restraints) -> Result<Self> {
        Ok(Self { optimizer: self.optimizer.restrained(restraints)?, ..self })
    }

    /// Takes one step down the mean of every rank's `objective`, which must have the same terms.
    ///
    /// A NaN or an infinity in any rank's terms, loss or gradient is an error on all of them, and
    /// does not reach the weights.
    pub fn descend(
        &mut self,
        objective: impl Into<Objective>,
        progress: &Progress,
        ranks: &dyn Ranks,
    ) -> Result<Outcome> {
        let (objective, count) = (objective.into(), ranks.count() as f64);
        let mut outcome = Outcome::new(&objective, &self.schedule, progress)?;
        let terms = outcome.terms.iter_mut().map(|(_, value)| value);
        let figures: Vec<_> = terms.chain([&mut outcome.loss]).collect();
        let sums = sum_numbers(ranks, &figures.iter().map(|value| **value).collect::<Vec<_>>())?;
        figures.into_iter().zip(sums).for_each(|(figure, sum)| *figure = sum / count);
        outcome.check(progress)?;

        let mut gradients = nextframe_kernels::backward(&(objective.loss / count)?)
            .map_err(candle_core::Error::from)?;
        let mut all_squares = 0.0;
        for (name, var) in &self.vars {
            let Some(gradient) = gradients.remove(var) else { continue };
            let gradient = ranks.sum(&gradient)?;
            let squares = sum_of_squares(&gradient)?;
            let term = format_args!("the gradient of {}.{name}", self.name);
            // The optimiser squares it in `f32`.
            Error::unless_finite(progress.steps + 1, term, f64::from(squares as f32))?;
            all_squares += squares;
            gradients.insert(var, gradient);
        }
        self.optimizer.set_learning_rate(outcome.learning_rate);
        self.optimizer.descend(&gradients, all_squares)?;
        Ok(outcome)
    }

    fn keys(&self, name: &str) -> [String; 4] {
        ["value", "mean", "square", "steps"].map(|part| format!("{}/{name}/{part}", self.name))
    }

    /// Each weight, its optimiser's two running means, and the steps that it has taken.
    pub(crate) fn state(&self) -> Result<Vec<(String, Tensor)>> {
        let mut state = Vec::new();
        for (name, parameter) in self.vars.keys().zip(&self.optimizer.parameters) {
            let ([mean, square], steps) =
                (parameter.means.clone(), Tensor::new(parameter.steps, &Device::Cpu)?);
            let tensors = [parameter.var.as_detached_tensor(), mean, square, steps];
            state.extend(self.keys(name).into_iter().zip(tensors));
        }
        Ok(state)
    }

    /// Takes its own part out of `state`, which has the names and shapes that [`state`](Self::state) gives.
    pub(crate) fn restore(&mut self, state: &mut HashMap<String, Tensor>) -> Result<()> {
        let keys: Vec<_> = self.vars.keys().map(|name| self.keys(name)).collect();
        for (keys, parameter) in keys.into_iter().zip(&mut self.optimizer.parameters) {
            let [value, mean, square, steps] = keys.map(|key| {
                let tensor = state.remove(&key);
                let tensor =
                    tensor.ok_or_else(|| Error::Setting(format!("two networks have {key}")))?;
                Ok::<_, Error>(tensor.to_device(parameter.var.device())?)
            });
            parameter.var.set(&value?)?;
            (parameter.means, parameter.steps) = ([mean?, square?], steps?.to_scalar()?);
        }
        Ok(())
    }
}
