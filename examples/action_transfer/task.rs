//! The labelled and unlabelled videos that the flags name.

use anyhow::{Context, Result, ensure};
use nextframe::data::{
    Actions, Clip, Digits, Labelled, Missing, Motion, MovingMnist, Sequence, find_clips,
};
use nextframe::{Input, Model, Reader};
use nextframe_examples::{digits, read_videos};

use crate::Args;

const DIGIT_FRAMES: usize = 10;
/// Of each action, at the least.
const DIGIT_CLIPS: usize = 100;
/// The speeds of unlabelled digits, in pixels a frame.
const SPEEDS: [f64; 2] = [1.0, 6.5];
const SIDE: usize = 64;

pub struct Task {
    pub source: &'static str,
    pub actions: Actions<Sequence>,
    pub input: Input,
    /// Listed clips that are absent.
    pub skipped: usize,
}

pub enum Unlabelled {
    Digits(MovingMnist),
    Videos(Vec<Sequence>),
}

impl Task {
    pub fn new(args: &Args, init: Option<&Model>) -> Result<(Self, Unlabelled)> {
        let (options, split) = (args.arrays.options(), usize::from(args.split));
        let missing = if args.skip_missing { Missing::Skip } else { Missing::Refuse };
        let shape = init.map(|model| Ok::<_, anyhow::Error>(&model.lstm()?.format().shape[..]));
        let shape = shape.transpose().context("cannot use --init")?;
        let clips = match (&args.ucf101, &args.hmdb51, &args.splits, &args.data) {
            (Some(folder), _, Some(lists), _) => {
                Some(("ucf101", Actions::ucf101(folder, lists, split, missing)?))
            }
            (_, Some(folder), Some(lists), _) => {
                Some(("hmdb51", Actions::hmdb51(folder, lists, split, missing)?))
            }
            (.., Some(folder)) => Some((
                "folders",
                (Actions::folders(folder, args.test.as_deref(), &options, args.seed)?, 0),
            )),
            _ => None,
        };
        let unlabelled =
            args.unlabelled.as_ref().map(|path| find_clips(path, &options)).transpose()?;
        let input = match &clips {
            Some((_, (actions, _))) => input(args, &actions.train[0].0, shape)?,
            None => Input::Pixels { side: SIDE, channels: 1 },
        };
        let reader = Reader::new(input.clone(), &args.percepts.cache, &args.device.device)?;
        let (task, default) = match clips {
            Some((source, (actions, skipped))) => {
                if skipped > 0 {
                    eprintln!(
                        "skipped {skipped} listed clips, so these accuracies do not compare with published ones"
                    );
                }
                let actions = read(&reader, actions)?;
                let videos = actions.train.iter().map(|(video, _)| video.clone()).collect();
                (Self { source, actions, input, skipped }, Unlabelled::Videos(videos))
            }
            None => Self::of_digits(args, input)?,
        };
        let unlabelled = unlabelled.map(|clips| read_videos(&reader, clips.iter())).transpose()?;
        let labelled = task.actions.train[0].0.shape();
        let first = unlabelled.as_ref().map(|videos| videos[0].shape());
        for (flag, shape) in [("--init", shape), ("--unlabelled", first.as_deref())] {
            // An encoder of convolutional cells takes any size, and says so itself if it cannot.
            let fits =
                |shape: &[usize]| shape == labelled || shape.len() == 3 && shape[0] == labelled[0];
            ensure!(
                shape.is_none_or(fits),
                "{flag} has frames of {:?}, and the labelled clips have {labelled:?}",
                shape.unwrap_or_default()
            );
        }
        Ok((task, unlabelled.map_or(default, Unlabelled::Videos)))
    }

    fn of_digits(args: &Args, input: Input) -> Result<(Self, Unlabelled)> {
        ensure!(args.percepts.input()?.is_none(), "--percepts needs --data, --ucf101 or --hmdb51");
        let [seen, unseen] = digits(args.mnist.as_deref())?;
        let clips = |digits: &Digits, part: u64, count: usize| -> Result<Labelled<Sequence>> {
            let mut clips = Vec::new();
            for (class, (_, motion)) in Motion::ACTIONS.into_iter().enumerate() {
                let source = MovingMnist::new(digits.clone(), 1, motion, !args.seed)?;
                for index in 0..count {
                    clips.push((
                        Sequence::of_frames(source.sample(
                            part,
                            class * count + index,
                            DIGIT_FRAMES,
                        ))?,
                        class,
                    ));
                }
            }
            Ok(clips)
        };
        let most = args.per_class.iter().max().map_or(0, |&most| most as usize);
        ensure!(most <= 10_000, "--per-class is at most 10000 for digits");
        let actions = Actions {
            classes: Motion::ACTIONS.map(|(name, _)| name.into()).into(),
            train: clips(&seen, 0, most + DIGIT_CLIPS)?,
            test: clips(&unseen, 1, DIGIT_CLIPS)?,
        };
        let source = if args.mnist.is_some() { "mnist" } else { "drawn" };
        let unlabelled = MovingMnist::new(seen, 1, Motion::Free(SPEEDS), args.seed)?;
        Ok((Self { source, actions, input, skipped: 0 }, Unlabelled::Digits(unlabelled)))
    }
}

/// What the flags ask for, or else what suits a saved encoder's frames, or else the `first` clip.
fn input(args: &Args, first: &Clip, encoder: Option<&[usize]>) -> Result<Input> {
    let pixels = || {
        Ok(Input::Pixels {
            side: SIDE,
            channels: first.frames()?.next().context("it is empty")??.dim().2,
        })
    };
    match (args.percepts.input()?, encoder) {
        (Some(input), _) => Ok(input),
        (_, Some(&[channels, side, _])) => Ok(Input::Pixels { side, channels }),
        _ if args.percepts.percepts.is_some() || args.cell == Some(crate::Cell::Conv) => pixels(),
        _ if first.is_matrix() => Ok(Input::Features),
        _ if cfg!(feature = "percepts") || encoder.is_some() => {
            Ok(Input::Percepts("resnet18".into()))
        }
        _ => {
            eprintln!(
                "reading {SIDE}x{SIDE} pixels; for a pretrained ResNet's percepts, add --features percepts to cargo run"
            );
            pixels()
        }
    }
}

fn read(reader: &Reader, Actions { classes, train, test }: Actions) -> Result<Actions<Sequence>> {
    eprintln!("reading {} clips to train on and {} to test on", train.len(), test.len());
    let all: Vec<_> = train.iter().chain(&test).collect();
    let videos = read_videos(reader, all.iter().map(|(clip, _)| clip))?;
    let mut labelled: Vec<_> =
        videos.into_iter().zip(all.iter().map(|(_, class)| *class)).collect();
    let test = labelled.split_off(train.len());
    Ok(Actions { classes, train: labelled, test })
}
