use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressIterator;
use nextframe::data::Clip;
use nextframe::train::{Budget, Log, Progress, progress_bar};
use nextframe::{Evaluation, Training};

/// The name of the model in a run's folder.
pub const MODEL_FILE: &str = "model.safetensors";
/// Below this share of the generator's gradient, the discriminator has next to no effect.
const LEAST_ADVERSARIAL_SHARE: f64 = 0.01;

/// The folder for a run's `file`, once it is known that the run will be able to save it.
///
/// A file in the folder that the user chose is kept unless `overwrite` is set. The `program`'s own
/// folder in `runs`, which is the default, is for trying things out, and each run replaces the last.
pub fn out_folder(
    chosen: Option<&Path>,
    program: &str,
    file: &str,
    overwrite: bool,
) -> Result<PathBuf> {
    let folder = chosen.map_or_else(|| Path::new("runs").join(program), Path::to_owned);
    let path = folder.join(file);
    ensure!(
        overwrite || chosen.is_none() || !path.exists(),
        "{} exists; choose another --out, or pass --overwrite",
        path.display()
    );
    check_writable(&folder).map(|()| folder)
}

fn check_writable(folder: &Path) -> Result<()> {
    let writable = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    writable.map(drop).with_context(|| format!("cannot write to --out {}", folder.display()))
}

/// Trains with a progress bar, and leaves `log.jsonl` and the model in `folder`.
pub fn train_into(training: &mut Training, budget: Budget, folder: &Path) -> Result<Progress> {
    // Finds out before the run, not after it, whether the model can be saved.
    check_writable(folder)?;
    let (mut log, mut bar) = (Log::create(folder.join("log.jsonl"))?, progress_bar());
    let end = training.run(budget, |progress| {
        log.record(progress);
        bar(progress);
    })?;
    training.model()?.save(folder.join(MODEL_FILE))?;
    log.finish()?;
    if let Some(share) = end.terms.get("adversarial_share")
        && *share < LEAST_ADVERSARIAL_SHARE
    {
        eprintln!(
            "the adversarial term gave only {:.2}% of the generator's gradient; train for longer, or raise lambda_adv",
            100.0 * share
        );
    }
    Ok(end)
}

/// Scores the `clips` found at `source`, names those left out, and returns how many were not.
pub fn score_clips(evaluation: &mut Evaluation, clips: &[Clip], source: &Path) -> Result<usize> {
    let mut scored = 0;
    for clip in clips.iter().progress() {
        match evaluation.add_clip(clip)? {
            Some(left_out) => eprintln!("left out {left_out}"),
            None => scored += 1,
        }
    }
    ensure!(
        scored > 0,
        "every clip in {} has too few frames; give longer clips, or score fewer frames ahead",
        source.display()
    );
    Ok(scored)
}
