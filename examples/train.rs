//! Trains a model on your own clips.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nextframe::data::{Footage, find_clips};
use nextframe::train::{Budget, progress_bar};
use nextframe::{Model, Recipe, Training};
use nextframe_examples::{ArrayFlags, DeviceFlag};
use serde_json::json;

/// Trains a model on your own clips, and saves DIR/model.safetensors
#[derive(Parser)]
#[command(name = "train", after_help = format!("Built-in recipes: {}", Recipe::NAMES.join(", ")))]
struct Args {
    /// A clip, a folder tree of clips, an array of clips, or a .txt file that lists clips
    #[arg(long, required_unless_present = "print_recipe")]
    data: Option<PathBuf>,
    /// The folder for the model
    #[arg(long, value_name = "DIR", required_unless_present = "print_recipe")]
    out: Option<PathBuf>,
    /// A built-in recipe, or a TOML file
    #[arg(long, value_name = "NAME|FILE.toml", default_value = "guided")]
    recipe: String,
    /// Print the recipe as TOML, to edit and pass back, and stop
    #[arg(long)]
    print_recipe: bool,
    /// Use the paper's Table 1 networks, of 12.6 million weights
    #[arg(long, conflicts_with = "init")]
    paper_size: bool,
    /// Add flow guidance to the recipe
    #[arg(long, conflicts_with = "init")]
    guided: bool,
    /// Train for this many steps
    #[arg(long, conflicts_with = "minutes", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Train for this long, once the data is loaded
    #[arg(long, default_value = "5", value_parser = minutes, allow_negative_numbers = true)]
    minutes: Duration,
    /// Start from this model, whose shape replaces the recipe's
    #[arg(long, value_name = "MODEL")]
    init: Option<PathBuf>,
    /// Replace a model that is already in DIR
    #[arg(long)]
    overwrite: bool,
    /// The most decoded footage to hold; of more, an even sample is used. Guides take as much again
    #[arg(long, value_name = "MIB", default_value_t = 2048)]
    footage_memory: usize,
    /// The seed of the first weights and of every sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceFlag,
    #[command(flatten)]
    arrays: ArrayFlags,
}

fn minutes(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(60.0 * text.parse::<f64>()?).ok();
    time.filter(|time| !time.is_zero()).context("expected a positive number")
}

fn main() -> ExitCode {
    nextframe_examples::run(|args: Args| {
        let device = &args.device.device;
        let init = args.init.as_ref().map(|path| Model::load(path, device)).transpose()?;
        let recipe = recipe(&args, init.as_ref())?;
        let (false, Some(data), Some(out)) = (args.print_recipe, &args.data, &args.out) else {
            return Ok(recipe.to_toml()?);
        };
        let clips = find_clips(data, &args.arrays.options())?;
        let window = recipe.model.frames_in + recipe.model.frames_out;
        let footage =
            Footage::load(&clips, window, args.footage_memory.saturating_mul(1 << 20), args.seed)?;
        if footage.runs_dropped > 0 {
            let share = 100.0 * footage.runs.len() as f64
                / (footage.runs.len() + footage.runs_dropped) as f64;
            eprintln!("using an even {share:.1}% of the footage; raise --footage-memory for more");
        }
        let mut training = Training::new(recipe, footage, args.seed, device)
            .with_context(|| format!("cannot train on {}", data.display()))?;
        training.left_out().iter().for_each(|clip| eprintln!("left out {clip}"));
        if let Some(model) = &init {
            training.start_from(model).context("cannot use --init")?;
        }

        let path = model_path(out, args.overwrite)?;
        let end = training
            .run(args.steps.map_or(Budget::Time(args.minutes), Budget::Steps), progress_bar())?;
        training.model()?.save(&path)?;
        Ok(match args.json {
            true => json!({ "steps": end.steps, "loss": end.loss, "seconds": end.elapsed.as_secs_f64(), "model": path.to_string_lossy() }).to_string(),
            false => format!("saved {} after {} steps, at a loss of {:.4}", path.display(), end.steps, end.loss),
        })
    })
}

fn recipe(args: &Args, init: Option<&Model>) -> Result<Recipe> {
    let is_file = !Recipe::NAMES.contains(&&*args.recipe) && args.recipe.contains(['.', '/']);
    let mut recipe =
        if is_file { Recipe::read(&args.recipe)? } else { Recipe::named(&args.recipe)? };
    if args.paper_size {
        recipe = recipe.paper_size();
    }
    recipe.model.guided |= args.guided;
    if let Some(model) = init {
        recipe.model = model.config().clone();
    }
    Ok(recipe)
}

/// Finds out before the run, not after it, whether the model can be saved.
fn model_path(out: &Path, overwrite: bool) -> Result<PathBuf> {
    let path = out.join("model.safetensors");
    ensure!(
        overwrite || !path.exists(),
        "{} exists; choose another --out, or pass --overwrite",
        path.display()
    );
    let writable = std::fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out));
    writable.with_context(|| format!("cannot write to --out {}", out.display()))?;
    Ok(path)
}
