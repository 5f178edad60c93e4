//! The most that a file may claim. Each is checked before anything of that size is made.

use crate::error::Problem;

/// Four times the pixels of 8K video.
pub(crate) const MAX_PIXELS: usize = 1 << 27;
/// A frame's pixels times its channels.
pub(crate) const MAX_VALUES: usize = 4 * MAX_PIXELS;

pub(crate) fn check_frame(height: usize, width: usize, channels: usize) -> Result<(), Problem> {
    let pixels = height.saturating_mul(width);
    if pixels == 0 || pixels > MAX_PIXELS || pixels.saturating_mul(channels) > MAX_VALUES {
        return Err(format!(
            "a frame of {width}x{height}x{channels} is past the limits: from 1 to {MAX_PIXELS} pixels, and up to {MAX_VALUES} values"
        )
        .into());
    }
    Ok(())
}
