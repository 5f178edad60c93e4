//! Optimisers, a schedule, the training loop, logs and model files, for any candle model.
//!
//! ```
//! use candle_core::{Device, Var};
//! use candle_nn::Optimizer;
//! use nextframe_train::{Adam, AdamConfig, Budget, Schedule, train};
//!
//! let x = Var::new(&[0f32], &Device::Cpu)?;
//! let mut adam = Adam::new(vec![x.clone()], AdamConfig::default())?;
//! let loss = |_: &_| (x.as_tensor() - 3.0)?.sqr()?.sum_all();
//! let end = train(&mut adam, &Schedule::constant(0.1), Budget::Steps(300), loss, |_progress| ())?;
//! assert_eq!(end.steps, 300);
//! assert!((x.to_vec1::<f32>()?[0] - 3.0).abs() < 1e-3);
//! # Ok::<(), candle_core::Error>(())
//! ```

mod descent;
mod error;
mod log;
mod model_file;
mod progress;
mod rules;
mod schedule;
mod trainer;
mod update;

pub use descent::{Descent, Restraints};
pub use error::{Error, Result};
pub use log::Log;
pub use model_file::ModelFile;
pub use progress::{Progress, progress_bar};
pub use rules::{Adam, AdamConfig, AnyOptimizer, Method, RmsProp, RmsPropConfig, Sgd, SgdConfig};
pub use schedule::Schedule;
pub use trainer::{Budget, Objective, descend, train};
