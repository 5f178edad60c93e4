//! What the example programs share: flags, training and scoring, reports, pictures and the allocator.

mod flags;
mod picture;
mod recipes;
mod report;
mod runs;
mod sequences;

use std::io::Write;
use std::process::ExitCode;

pub use flags::{ArrayFlags, DeviceFlag, FootageFlag, minutes};
pub use picture::{captioned_grid, save_picture};
pub use recipes::{RecipeFlags, find_lstm_recipe, find_recipe};
pub use report::{json_score, rows_json, rows_table, text_score};
pub use runs::{MODEL_FILE, claim, fresh_folder, score_clips, train_into};
pub use sequences::{
    PerceptFlags, digits, for_input, read_videos, training_on_digits, training_on_videos,
};

/// Keeps freed pages, which saves faulting them in again at every step.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a program that returns its standard output, and reports its error without a backtrace.
pub fn run<Args: clap::Parser>(program: impl FnOnce(Args) -> anyhow::Result<String>) -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, 1 << 30);
    match program(Args::parse()).and_then(|output| Ok(writeln!(std::io::stdout(), "{output}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
