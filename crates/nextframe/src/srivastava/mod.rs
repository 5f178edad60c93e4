//! Training and running the LSTM encoder-decoders, and recognising actions with their encoders.

mod input;
mod recipe;
mod recogniser;
mod source;
mod training;
mod tuning;

use candle_core::Tensor;
use candle_nn::VarBuilder;
use nextframe_kernels::Error as OpError;
use nextframe_lstm::{EncoderDecoder, EncoderDecoderConfig, FrameFormat};
use serde::{Deserialize, Serialize};

pub use input::{Input, Reader};
pub use recipe::{FrameLoss, LstmRecipe, Ramp};
pub use recogniser::Recogniser;
pub(crate) use source::Source;
pub(crate) use training::Run;
pub use tuning::{Start, Tuning};

use crate::Result;

const MAX_FRAMES: usize = 10_000;
/// The tiles that a dense model predicts at once.
const TILES: usize = 256;

/// The shape of an LSTM [`Model`](crate::Model).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LstmArchitecture {
    /// The frames that it reads.
    pub frames_in: usize,
    /// The frames that it predicts in one pass.
    pub frames_out: usize,
    /// Their shape and scale.
    pub frames: FrameFormat,
    /// The network whose percepts they are, if they are.
    pub percepts: Option<String>,
    /// The network.
    pub lstm: EncoderDecoderConfig,
}

impl LstmArchitecture {
    pub(crate) fn build(&self, vb: VarBuilder) -> nextframe_kernels::Result<EncoderDecoder> {
        check_frames(self.frames_in, self.frames_out)?;
        EncoderDecoder::new(self.frames.clone(), self.lstm.clone(), vb)
    }
}

fn check_frames(frames_in: usize, frames_out: usize) -> nextframe_kernels::Result<()> {
    if [frames_in, frames_out].iter().all(|count| (1..=MAX_FRAMES).contains(count)) {
        return Ok(());
    }
    let problem = format!(
        "frames_in and frames_out must be from 1 to {MAX_FRAMES}, got {frames_in} and {frames_out}"
    );
    Err(OpError::argument("lstm", problem))
}

/// Predicts frames of any size. Their edges are repeated to fill whole patches, or a dense model's tiles.
pub(crate) fn predict(lstm: &EncoderDecoder, context: &Tensor, horizon: usize) -> Result<Tensor> {
    if lstm.config().future.is_none() {
        let problem = "it is an autoencoder, which reconstructs and cannot predict; train a recipe with a future decoder, such as composite";
        return Err(OpError::argument("model", problem).into());
    }
    let ((batch, time, channels, height, width), encoder) =
        (context.dims5()?, &lstm.config().encoder);
    let [high, wide] = match (encoder.cells.kernel, &lstm.format().shape[..]) {
        (None, &[_, high, wide]) => [high, wide],
        _ => [height, width].map(|side| side.next_multiple_of(encoder.patch)),
    };
    let (down, across) = (height.div_ceil(high), width.div_ceil(wide));
    let tiles = context
        .pad_with_same(3, 0, down * high - height)?
        .pad_with_same(4, 0, across * wide - width)?
        .reshape(&[batch, time, channels, down, high, across, wide])?
        .permute([0, 3, 5, 1, 2, 4, 6])?
        .reshape(((), time, channels, high, wide))?;
    let groups = tiles.chunk(tiles.dim(0)?.div_ceil(TILES), 0)?;
    let futures = groups.iter().map(|tiles| lstm.predict(&lstm.encode(tiles)?, horizon));
    Ok(Tensor::cat(&futures.collect::<nextframe_kernels::Result<Vec<_>>>()?, 0)?
        .reshape(&[batch, down, across, horizon, channels, high, wide])?
        .permute([0, 3, 4, 1, 5, 2, 6])?
        .reshape((batch, horizon, channels, down * high, across * wide))?
        .narrow(3, 0, height)?
        .narrow(4, 0, width)?)
}
