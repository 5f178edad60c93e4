//! Convolution on slices: which algorithm runs, in each direction.

use super::geometry::{Filter, Geometry, padded};
use super::{direct, strided, winograd};
use crate::cpu::Scratch;

/// A convolution whose weights are laid out for its algorithm, to run on many batches of one shape.
pub struct Prepared {
    geometry: Geometry,
    winograd: Option<winograd::Algorithm>,
    weights: Scratch,
}

impl Prepared {
    pub(super) fn new(geometry: Geometry, weights: &[f32]) -> Self {
        assert_eq!(weights.len(), geometry.weight_len());
        let winograd = faster_winograd(&geometry);
        let prepare = winograd.as_ref().map_or(direct::prepare as fn(&_, &_) -> _, |w| w.prepare);
        Self { weights: prepare(&geometry, weights), geometry, winograd }
    }

    /// Convolves a batch of channels-last images, with no bias.
    pub fn apply(&self, images: &[f32]) -> Vec<f32> {
        let (no_bias, mut output) = (vec![0.0; self.geometry.out_channels], Vec::new());
        self.append(&self.geometry, images, (&no_bias, f32::NEG_INFINITY), &mut output);
        output
    }

    /// Whether these weights are laid out as they would be for another size of image.
    pub(super) fn suits(&self, geometry: &Geometry) -> bool {
        match (&self.winograd, faster_winograd(geometry)) {
            (None, None) => direct::group(geometry) == direct::group(&self.geometry),
            (ours, theirs) => ours.is_some() == theirs.is_some(),
        }
    }

    /// The rows of output that are computed together.
    pub(super) fn tile_rows(&self) -> usize {
        self.winograd.as_ref().map_or(1, |winograd| winograd.tile)
    }

    /// `geometry` is one that this [`suits`](Self::suits), or some of its rows.
    pub(super) fn append(
        &self,
        geometry: &Geometry,
        images: &[f32],
        (bias, floor): (&[f32], f32),
        output: &mut Vec<f32>,
    ) {
        let filter = Filter { weights: &self.weights, bias, floor };
        assert_eq!(images.len(), geometry.batch * geometry.image_len());
        match &self.winograd {
            Some(winograd) => drop((winograd.run)(geometry, images, Some(filter), None, output)),
            None => direct::convolve(geometry, images, filter, output),
        }
    }
}

/// A convolution that keeps its images' size, for kernels that apply one filter many times.
///
/// Weights are `[out, in, kernel, kernel]`. Methods panic on a slice of the wrong length.
#[derive(Clone, Copy, Debug)]
pub struct SameConvolution(Geometry);

impl SameConvolution {
    /// For `[batch, height, width, channel]` images and an odd `kernel`. No size may be zero.
    pub fn new(images: [usize; 4], out_channels: usize, kernel: usize) -> Self {
        let [batch, height, width, in_channels] = images;
        assert!(kernel % 2 == 1 && out_channels > 0 && !images.contains(&0));
        Self(Geometry {
            batch,
            in_channels,
            out_channels,
            input: [height, width],
            output: [height, width],
            kernel: [kernel; 2],
            padding: [kernel as isize / 2; 2],
            stride: 1,
            transposed: false,
        })
    }

    /// The map from images to outputs.
    pub fn forward(&self, weights: &[f32]) -> Prepared {
        Prepared::new(self.0, weights)
    }

    /// The map from the outputs' gradient to the images'.
    pub fn backward(&self, weights: &[f32]) -> Prepared {
        Prepared::new(self.0.transpose(), weights)
    }

    /// The weights' gradient, summed over any number of images.
    pub fn weight_gradient(&self, images: &[f32], gradient: &[f32]) -> Vec<f32> {
        let geometry = Geometry { batch: images.len() / self.0.image_len(), ..self.0 };
        assert!(geometry.batch > 0);
        assert_eq!(gradient.len(), geometry.output_pixels() * geometry.out_channels);
        gradients(&geometry, gradient, None, Some(images)).1
    }
}

fn faster_winograd(geometry: &Geometry) -> Option<winograd::Algorithm> {
    winograd::algorithm(geometry).filter(|winograd| winograd.cost < direct::cost(geometry))
}

/// The images' gradient if there are `weights`, and the weights' if there are `images`.
pub(super) fn gradients(
    geometry: &Geometry,
    gradient: &[f32],
    weights: Option<&[f32]>,
    images: Option<&[f32]>,
) -> (Vec<f32>, Vec<f32>) {
    if geometry.stride > 1 {
        let to_images = weights.map(|weights| strided::input_gradient(geometry, gradient, weights));
        let to_weights = images.map(|images| direct::weight_gradient(geometry, images, gradient));
        return (to_images.unwrap_or_default(), to_weights.unwrap_or_default());
    }
    let back = geometry.transpose();
    let prepared = weights.map(|weights| Prepared::new(back, weights));
    if let Some(winograd) = faster_winograd(&back) {
        let (bias, floor) = (&vec![0.0; back.out_channels], f32::NEG_INFINITY);
        let filter = prepared.as_ref().map(|p| Filter { weights: &p.weights, bias, floor });
        let mut to_images = Vec::new();
        let to_weights = (winograd.run)(&back, gradient, filter, images, &mut to_images);
        return (to_images, to_weights);
    }
    // Either direction gives the weight gradient; take the one that fills its vectors better.
    let work = |g: &Geometry| g.output_pixels() * g.in_channels * padded(g.out_channels);
    let to_weights = images.map(|images| match work(geometry) <= work(&back) {
        true => direct::weight_gradient(geometry, images, gradient),
        false => direct::weight_gradient(&back, gradient, images),
    });
    let to_images = prepared.map(|prepared| prepared.apply(gradient));
    (to_images.unwrap_or_default(), to_weights.unwrap_or_default())
}
