//! All that a run needs to go on, as a [`ModelFile`] with a checksum.

use std::collections::{BTreeMap, HashMap};

use candle_core::Tensor;
use safetensors::View;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Problem;
use crate::{Budget, ModelFile, Progress, Trainee};

#[derive(Debug)]
pub(crate) struct Checkpoint {
    pub record: Record,
    state: HashMap<String, Tensor>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub budget: Budget,
    pub progress: Progress,
    settings: Value,
    extra: Value,
}

/// The record stays text, so that its checksum does not depend on how JSON is written.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(crate) enum Sealed {
    Checkpoint { record: String, checksum: u32 },
}

impl Checkpoint {
    /// It shares the trainee's storage.
    pub fn of(
        trainee: &mut impl Trainee,
        budget: Budget,
        progress: &Progress,
        ranks: usize,
    ) -> crate::Result<Self> {
        let (settings, extra) = (trainee.settings(ranks), trainee.extra_state());
        let record = Record { budget, progress: progress.clone(), settings, extra };
        Ok(Self { record, state: state_of(trainee)? })
    }

    pub fn seal(self) -> Result<ModelFile<Sealed>, Problem> {
        let record = serde_json::to_string(&self.record)?;
        let checksum = checksum(&record, &self.state);
        Ok(ModelFile { config: Sealed::Checkpoint { record, checksum }, weights: self.state })
    }

    pub fn unseal(file: ModelFile<Sealed>) -> Result<Self, Problem> {
        let ModelFile { config: Sealed::Checkpoint { record, checksum: saved }, weights } = file;
        if checksum(&record, &weights) != saved {
            return Err("it is damaged: its checksum does not match; copy it again".into());
        }
        Ok(Self { record: serde_json::from_str(&record)?, state: weights })
    }

    /// Puts the state into `trainee`, which must be set up as the run was.
    pub fn restore(mut self, trainee: &mut impl Trainee, ranks: usize) -> Result<Record, Problem> {
        if let Some(change) = first_change("", &self.record.settings, &trainee.settings(ranks)) {
            return Err(change.into());
        }
        trainee.set_extra_state(&self.record.extra).map_err(|error| error.to_string())?;
        let shapes = |state: &HashMap<String, Tensor>| -> BTreeMap<_, _> {
            let shape = |tensor: &Tensor| (tensor.dims().to_vec(), tensor.dtype());
            state.iter().map(|(name, tensor)| (name.clone(), shape(tensor))).collect()
        };
        let (saved, ours) = (shapes(&self.state), shapes(&state_of(trainee)?));
        if let Some(name) =
            saved.keys().chain(ours.keys()).find(|&name| saved.get(name) != ours.get(name))
        {
            return Err(format!("its networks differ from this run's in {name}").into());
        }
        trainee.learners().into_iter().try_for_each(|learner| learner.restore(&mut self.state))?;
        Ok(self.record)
    }
}

fn state_of(trainee: &mut impl Trainee) -> crate::Result<HashMap<String, Tensor>> {
    let states = trainee.learners().into_iter().map(|learner| learner.state());
    Ok(states.collect::<crate::Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn checksum(record: &str, state: &HashMap<String, Tensor>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(record.as_bytes());
    for (name, tensor) in state.iter().collect::<BTreeMap<_, _>>() {
        hasher.update(name.as_bytes());
        hasher.update(&tensor.data());
    }
    hasher.finalize()
}

/// Keys that only `now` has are a later release's, and are passed over.
fn first_change(path: &str, saved: &Value, now: &Value) -> Option<String> {
    match (saved, now) {
        (Value::Object(saved), Value::Object(_)) => saved
            .iter()
            .find_map(|(key, saved)| first_change(&format!("{path}.{key}"), saved, &now[key])),
        _ => (saved != now)
            .then(|| format!("{} was {saved}, and is now {now}", path.trim_start_matches('.'))),
    }
}
