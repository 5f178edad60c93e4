//! Trains a model on your own clips.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use nextframe::data::find_clips;
use nextframe::train::Budget;
use nextframe::{
    Architecture, Input, LstmRecipe, Model, MultiscaleRecipe, Reader, Recipe, Training,
};
use nextframe_examples::*;
use serde_json::json;

/// Trains a model on your own clips, and saves DIR/model.safetensors
#[derive(Parser)]
#[command(name = "train", after_help = format!("Built-in recipes: {}", Recipe::names().join(", ")))]
struct Args {
    /// A clip, a folder tree of clips, an array of clips, or a .txt file that lists clips
    #[arg(long, required_unless_present = "print_recipe")]
    data: Option<PathBuf>,
    /// The folder for the model and its log
    #[arg(long, value_name = "DIR", required_unless_present = "print_recipe")]
    out: Option<PathBuf>,
    /// A built-in recipe, or a TOML file [default: guided, or one that suits an LSTM from --init]
    #[arg(long, value_name = "NAME|FILE.toml")]
    recipe: Option<String>,
    /// Print the recipe as TOML, to edit and pass back, and stop
    #[arg(long)]
    print_recipe: bool,
    #[command(flatten)]
    changes: RecipeFlags,
    /// Add flow guidance to the recipe
    #[arg(long, conflicts_with = "init")]
    guided: bool,
    /// How many frames the model reads [default: the recipe's]
    #[arg(long, value_name = "N", conflicts_with = "init")]
    frames_in: Option<usize>,
    /// How many frames it predicts in one pass [default: the recipe's]
    #[arg(long, value_name = "N", conflicts_with = "init")]
    frames_out: Option<usize>,
    /// The side of the patches to train on [default: the recipe's]
    #[arg(long, value_name = "PIXELS")]
    patch: Option<usize>,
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
    #[command(flatten)]
    footage: FootageFlag,
    /// The seed of the first weights and of every sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceFlag,
    #[command(flatten)]
    percepts: PerceptFlags,
    #[command(flatten)]
    arrays: ArrayFlags,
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
        let input = match &recipe {
            Recipe::Lstm(recipe) => {
                args.percepts.input()?.or(recipe.percepts.clone().map(Input::Percepts))
            }
            Recipe::Multiscale(_) => None,
        };
        let path = claim(out, MODEL_FILE, args.overwrite)?;
        let training = match (recipe, input) {
            (Recipe::Lstm(recipe), Some(input)) => {
                let reader = Reader::new(input, &args.percepts.cache, device)?;
                training_on_videos(
                    recipe,
                    read_videos(&reader, &clips, &args.footage)?,
                    args.seed,
                    device,
                )
            }
            (recipe, _) => {
                let footage = args.footage.load(&clips, &recipe, args.seed)?;
                Training::new(recipe, footage, args.seed, device).map_err(Into::into)
            }
        };
        let mut training =
            training.with_context(|| format!("cannot train on {}", data.display()))?;
        training.left_out().iter().for_each(|clip| eprintln!("left out {clip}"));
        if let Some(model) = &init {
            training.start_from(model).context("cannot use --init")?;
        }

        let budget = args.steps.map_or(Budget::Time(args.minutes), Budget::Steps);
        let end = train_into(&mut training, budget, out)?;
        let report = json!({
            "steps": end.steps,
            "loss": end.loss,
            "terms": end.terms,
            "seconds": end.elapsed.as_secs_f64(),
            "model": path.to_string_lossy(),
        });
        Ok(match args.json {
            true => report.to_string(),
            false => format!(
                "saved {} after {} steps, at a loss of {:.4}",
                path.display(),
                end.steps,
                end.loss
            ),
        })
    })
}

fn recipe(args: &Args, init: Option<&Model>) -> Result<Recipe> {
    let init = init.map(Model::architecture);
    let default = match &init {
        Some(Architecture::Lstm(model)) if model.lstm.encoder.cells.kernel.is_some() => "conv-lstm",
        Some(Architecture::Lstm(_)) => "composite",
        _ => "guided",
    };
    let recipe: Recipe = match find_recipe(args.recipe.as_deref().unwrap_or(default))? {
        Recipe::Multiscale(recipe) => multiscale(args, recipe, init)?.into(),
        Recipe::Lstm(recipe) => lstm(args, recipe, init)?.into(),
    };
    recipe.validate()?;
    Ok(recipe)
}

fn multiscale(
    args: &Args,
    mut recipe: MultiscaleRecipe,
    init: Option<Architecture>,
) -> Result<MultiscaleRecipe> {
    args.changes.keep_shape("a multi-scale generator")?;
    ensure!(
        args.percepts.input()?.is_none(),
        "--percepts needs an LSTM --recipe, such as composite"
    );
    if args.changes.paper_size {
        recipe = recipe.paper_size();
    }
    recipe.model.guided |= args.guided;
    recipe.model.frames_in = args.frames_in.unwrap_or(recipe.model.frames_in);
    recipe.model.frames_out = args.frames_out.unwrap_or(recipe.model.frames_out);
    recipe.sampling.patch = args.patch.unwrap_or(recipe.sampling.patch);
    match init {
        Some(Architecture::Multiscale(model)) => recipe = recipe.with_model(model),
        Some(_) => bail!("--init is an LSTM, and --recipe is not"),
        None => {}
    }
    Ok(args.changes.optimizer.into_iter().fold(recipe, MultiscaleRecipe::with_optimizer))
}

fn lstm(args: &Args, recipe: LstmRecipe, init: Option<Architecture>) -> Result<LstmRecipe> {
    ensure!(!args.guided, "--guided is for a multi-scale generator, and this recipe is an LSTM");
    let mut recipe = args.changes.apply(recipe);
    // The paper's settings for natural video, on patches and on percepts alike.
    if args.changes.paper_size {
        recipe = LstmRecipe { frames_in: 16, frames_out: 13, ..recipe.linear() };
    }
    recipe.frames_in = args.frames_in.unwrap_or(recipe.frames_in);
    recipe.frames_out = args.frames_out.unwrap_or(recipe.frames_out);
    match init {
        Some(Architecture::Lstm(model)) => {
            args.changes.keep_shape("the model from --init")?;
            recipe.sampling.patch =
                model.frames.shape.get(1).copied().unwrap_or(recipe.sampling.patch);
            recipe = recipe.with_model(model);
        }
        Some(_) => bail!("--recipe is an LSTM, and --init is not"),
        None => {}
    }
    recipe.sampling.patch = args.patch.unwrap_or(recipe.sampling.patch);
    Ok(args.percepts.input()?.iter().fold(recipe, for_input))
}
