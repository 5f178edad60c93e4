use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use candle_core::Device;

use crate::checkpoint::Checkpoint;
use crate::replace::remove_unfinished;
use crate::{Budget, Error, Log, ModelFile, Result};

/// What to do about a run that a folder already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Existing {
    /// Return an error.
    #[default]
    Refuse,
    /// Go on from its checkpoint, or start afresh if it has saved nothing yet.
    Resume,
    /// Start afresh. Its model stays until the new run has one.
    Overwrite,
}

/// The folder of one run, which no other process can claim while this lives.
#[derive(Debug)]
pub struct RunFolder {
    path: PathBuf,
    pub(crate) resumed: Option<Checkpoint>,
    pub(crate) is_overwritten: bool,
    /// The system releases it when the process ends, however that happens.
    _lock: File,
}

impl RunFolder {
    /// The latest model.
    pub const MODEL: &str = "model.safetensors";
    /// The model with the lowest validation loss.
    pub const BEST: &str = "best.safetensors";
    /// What a resumed run goes on from.
    pub const CHECKPOINT: &str = "checkpoint.safetensors";
    /// The [`Log`](crate::Log).
    pub const LOG: &str = "log.csv";

    /// Makes the folder if need be, locks it, and reads any checkpoint to resume from.
    pub fn claim(path: impl AsRef<Path>, existing: Existing) -> Result<Self> {
        let path = path.as_ref();
        let refuse = |problem: String| Error::Folder { path: path.into(), problem };
        let lock = || {
            fs::create_dir_all(path).map_err(TryLockError::Error)?;
            let lock = File::create(path.join(".nextframe-lock")).map_err(TryLockError::Error)?;
            lock.try_lock()?;
            remove_unfinished(path).map_err(TryLockError::Error).map(|()| lock)
        };
        let _lock = lock().map_err(|error| match error {
            TryLockError::WouldBlock => refuse("another process is training in it".into()),
            TryLockError::Error(error) => refuse(error.to_string()),
        })?;
        let (checkpoint, mut resumed) = (path.join(Self::CHECKPOINT), None);
        let found = [Self::CHECKPOINT, Self::MODEL, Self::BEST, Self::LOG]
            .into_iter()
            .find(|file| path.join(file).exists());
        match (existing, found) {
            (Existing::Resume, Some(Self::CHECKPOINT)) => {
                let file = ModelFile::load(&checkpoint, &Device::Cpu)?;
                resumed = Some(
                    Checkpoint::unseal(file)
                        .map_err(|problem| Error::load(&checkpoint, problem))?,
                );
            }
            (_, None) | (Existing::Overwrite, _) => {}
            (Existing::Resume, Some(Self::LOG)) if Log::is_ours(&path.join(Self::LOG)) => {}
            (Existing::Resume, Some(file)) => {
                return Err(refuse(format!(
                    "{file} exists, with no checkpoint to resume from; choose another --out, or pass --overwrite"
                )));
            }
            (Existing::Refuse, Some(file)) => {
                return Err(refuse(format!(
                    "{file} exists; choose another --out, or pass --resume or --overwrite"
                )));
            }
        }
        Ok(Self {
            path: path.into(),
            resumed,
            is_overwritten: existing == Existing::Overwrite && found.is_some(),
            _lock,
        })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The budget of the run that is to be resumed, if there is one.
    pub fn budget(&self) -> Option<Budget> {
        self.resumed.as_ref().map(|checkpoint| checkpoint.record.budget)
    }

    pub(crate) fn remove(&self, file: &str) -> Result<()> {
        let path = self.path.join(file);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::save(&path, error)),
            _ => Ok(()),
        }
    }
}
