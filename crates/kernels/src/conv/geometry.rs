//! The sizes of a convolution, and what is done to its outputs.

/// Buffers hold channels in multiples of the widest vector, so that no kernel needs a tail.
pub(super) const VECTOR: usize = 16;

pub(super) fn padded(channels: usize) -> usize {
    channels.next_multiple_of(VECTOR)
}

/// A stride of at least `len` floats that is an odd number of cache lines, so that rows spread over
/// all cache sets.
pub(super) fn staggered(len: usize) -> usize {
    padded(len) | VECTOR
}

/// One convolution of channels-last images. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub batch: usize,
    pub in_channels: usize,
    pub out_channels: usize,
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub kernel: [usize; 2],
    /// Zeros before the input. A negative number crops it.
    pub padding: [isize; 2],
    pub stride: usize,
    /// Whether the weights are read flipped, with their channel axes swapped.
    pub transposed: bool,
}

impl Geometry {
    /// The convolution that takes this one's output gradient to its input gradient, without a stride.
    pub fn transpose(&self) -> Self {
        assert_eq!(self.stride, 1);
        Self {
            batch: self.batch,
            in_channels: self.out_channels,
            out_channels: self.in_channels,
            input: self.output,
            output: self.input,
            kernel: self.kernel,
            padding: [0, 1].map(|axis| self.kernel[axis] as isize - 1 - self.padding[axis]),
            stride: 1,
            transposed: !self.transposed,
        }
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    pub fn weight_len(&self) -> usize {
        self.out_channels * self.in_channels * self.taps()
    }

    pub fn image_len(&self) -> usize {
        self.input[0] * self.input[1] * self.in_channels
    }

    pub fn output_pixels(&self) -> usize {
        self.batch * self.output[0] * self.output[1]
    }

    /// Where the weights of one input channel and tap start, and the step between output channels.
    pub fn weight_column(&self, in_channel: usize, tap: usize) -> (usize, usize) {
        let taps = self.taps();
        if self.transposed {
            (in_channel * self.out_channels * taps + taps - 1 - tap, taps)
        } else {
            (in_channel * taps + tap, self.in_channels * taps)
        }
    }

    /// Copies the weights of one input channel and tap, for every output channel.
    pub fn gather(&self, weights: &[f32], in_channel: usize, tap: usize, column: &mut [f32]) {
        let (start, step) = self.weight_column(in_channel, tap);
        for (out_channel, value) in column[..self.out_channels].iter_mut().enumerate() {
            *value = weights[start + out_channel * step];
        }
    }

    /// Adds to the weights that [`Self::gather`] reads.
    pub fn scatter(&self, column: &[f32], in_channel: usize, tap: usize, weights: &mut [f32]) {
        let (start, step) = self.weight_column(in_channel, tap);
        for (out_channel, value) in column[..self.out_channels].iter().enumerate() {
            weights[start + out_channel * step] += value;
        }
    }
}

/// The parameters of a convolution: `max(convolution + bias, floor)`, where NaN stays NaN.
#[derive(Clone, Copy)]
pub(super) struct Filter<'a> {
    /// As the algorithm that runs has prepared them.
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    pub floor: f32,
}
