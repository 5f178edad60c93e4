use std::fmt::Display;
use std::path::{Path, PathBuf};

/// What can go wrong with data.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder cannot be used.
    #[error("cannot read {}: {problem}", path.display())]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// The cause and, where there is one, the cure.
        problem: String,
    },
    /// A clip cannot be written. Whatever was at the path is untouched.
    #[error("cannot write {}: {problem}", path.display())]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// The cause and, where there is one, the cure.
        problem: String,
    },
    /// The clips, or the settings for sampling them, cannot give a sample.
    #[error("{0}")]
    Unusable(String),
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Why one file failed, before its name is added.
pub(crate) type Problem = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    pub(crate) fn read(path: &Path, problem: impl Display) -> Self {
        Self::Read { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn write(path: &Path, problem: impl Display) -> Self {
        Self::Write { path: path.into(), problem: problem.to_string() }
    }
}
