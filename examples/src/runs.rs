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

/// Checks that a run will be able to save `file` in `folder`. An older one needs `overwrite`.
pub fn claim(folder: &Path, file: &str, overwrite: bool) -> Result<PathBuf> {
    let path = folder.join(file);
    ensure!(
        overwrite || !path.exists(),
        "{} exists; choose another --out, or pass --overwrite",
        path.display()
    );
    check_writable(folder).map(|()| path)
}

/// The first of `runs/PROGRAM`, `runs/PROGRAM-2` and so on that holds nothing.
pub fn fresh_folder(program: &str) -> PathBuf {
    let (mut folder, mut number) = (Path::new("runs").join(program), 1);
    while folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        number += 1;
        folder.set_file_name(format!("{program}-{number}"));
    }
    folder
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
