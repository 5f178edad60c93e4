use std::fmt::Display;
use std::path::Path;

use nextframe_data::Sampling;
use nextframe_losses::Combined;
use nextframe_multiscale::GeneratorConfig;
use nextframe_train::Schedule;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAX_BATCH: usize = 1 << 16;

/// A model, its loss, its learning rate and its sampling: all that a run needs but data and a budget.
///
/// The optimiser is Adam. As TOML, every key is required and an unknown one is an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The patches in each step.
    pub batch: usize,
    /// The generator. Training sets its `channels` from the data.
    pub model: GeneratorConfig,
    /// The loss.
    pub loss: PixelLoss,
    /// The learning rate.
    pub learning_rate: Schedule,
    /// How patches are drawn.
    pub sampling: Sampling,
}

/// `lambda_p·lp + lambda_gdl·GDL`: means over frames in `[-1, 1]`, summed over the scales.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PixelLoss {
    /// The weight of the lp term.
    pub lambda_p: f64,
    /// Its exponent.
    pub p: f64,
    /// The weight of the gradient difference term.
    pub lambda_gdl: f64,
    /// Its exponent.
    pub alpha: u32,
}

impl From<PixelLoss> for Combined {
    fn from(PixelLoss { lambda_p, p, lambda_gdl, alpha }: PixelLoss) -> Self {
        Self { lambda_p, p, lambda_gdl, alpha, ..Self::default() }
    }
}

impl Recipe {
    /// The built-in recipes: the flow-guided generator, then Mathieu et al.'s rows.
    pub const NAMES: [&str; 6] = ["guided", "single-scale-l2", "l2", "l1", "gdl-l1", "gdl-l2"];

    /// A built-in recipe, sized for a CPU.
    pub fn named(name: &str) -> Result<Self> {
        let (exponent, lambda_gdl) = match name {
            "guided" | "gdl-l1" => (1, 1.0),
            "gdl-l2" => (2, 1.0),
            "l1" => (1, 0.0),
            "l2" | "single-scale-l2" => (2, 0.0),
            _ => {
                return Err(invalid(
                    name,
                    format!("choose one of {}, or give a .toml file", Self::NAMES.join(", ")),
                ));
            }
        };
        let (mut model, peak) = if name == "guided" {
            (GeneratorConfig::guided(), 2e-3)
        } else {
            (GeneratorConfig::narrow(), 1e-3)
        };
        if name == "single-scale-l2" {
            model.scales.drain(..model.scales.len() - 1);
        }
        Ok(Self {
            batch: 16,
            model,
            loss: PixelLoss { lambda_p: 1.0, p: exponent.into(), lambda_gdl, alpha: exponent },
            learning_rate: Schedule { peak, end: 0.0, warmup_steps: 100 },
            sampling: Sampling::default(),
        })
    }

    /// Reads a TOML file, such as [`to_toml`](Self::to_toml) gives.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display();
        let text = std::fs::read_to_string(&path).map_err(|error| invalid(&name, error))?;
        let recipe: Self = toml::from_str(&text).map_err(|error| invalid(&name, error))?;
        recipe.validate().map_err(|problem| invalid(&name, problem))?;
        Ok(recipe)
    }

    /// The recipe as TOML.
    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(|error| invalid("given", error))
    }

    /// The recipe with Table 1's networks and the paper's batch of 4, at a rate that suits them.
    #[must_use]
    pub fn paper_size(mut self) -> Self {
        let paper = GeneratorConfig::paper().scales;
        self.model.scales = paper[paper.len().saturating_sub(self.model.scales.len())..].to_vec();
        self.batch = 4;
        self.learning_rate.peak = 1e-4;
        self
    }

    pub(crate) fn validate(&self) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let PixelLoss { lambda_p, p, lambda_gdl, alpha } = self.loss;
        nextframe_losses::LpGdl::weighted(lambda_p, p, lambda_gdl, alpha)?;
        self.model.validate()?;
        self.learning_rate.validate()?;
        self.sampling.validate()?;
        if !(1..=MAX_BATCH).contains(&self.batch) {
            return Err(format!("batch must be from 1 to {MAX_BATCH}, got {}", self.batch).into());
        }
        if lambda_p + lambda_gdl == 0.0 {
            return Err("lambda_p and lambda_gdl are both 0, so nothing would be learnt".into());
        }
        if self.model.guided && self.model.frames_in < 2 {
            return Err("a guided model needs frames_in of at least 2, to find the flow".into());
        }
        Ok(())
    }
}

pub(crate) fn invalid(name: impl Display, problem: impl Display) -> Error {
    Error::Recipe { name: name.to_string(), problem: problem.to_string() }
}
