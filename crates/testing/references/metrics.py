"""Each frame's scores, by scikit-image and torchmetrics, and Mathieu et al.'s by SciPy."""

from typing import Any

import numpy as np
import skimage.metrics
import torch
from numpy.typing import NDArray
from scipy.signal import convolve2d
from scipy.signal.windows import gaussian
from torch import Tensor
from torchmetrics.functional.image import structural_similarity_index_measure

Image = NDArray[np.float64]
skimage_metrics: Any = skimage.metrics


def sharpness(a: Image, b: Image) -> float:
    def strength(x: Image) -> Image:
        return np.add(np.abs(np.diff(x, axis=1))[:, :, 1:], np.abs(np.diff(x, axis=2))[:, 1:])

    return float(-10 * np.log10(np.abs(strength(a) - strength(b)).mean()))


def mathieu(a: Image, b: Image) -> dict[str, float]:
    def decibels(total: float) -> float:
        return float(10 * np.log10(255**2 / max(128**2 * total / a.size, 1e-4)))

    def edges(x: Image) -> Image:
        inner = x[:, 1:-1, 1:-1]
        return np.abs(np.stack([inner - x[:, :-2, 1:-1], inner - x[:, 1:-1, :-2]]))

    def blur(x: Image) -> Any:
        return convolve2d(x, np.outer(taps, taps) / taps.sum() ** 2, mode="full")

    taps = gaussian(11, 1.5)
    x, y = (255 * np.tensordot([0.299, 0.587, 0.114] if len(v) == 3 else [1], v, 1) for v in (a, b))
    product, squares = blur(x) * blur(y), blur(x) ** 2 + blur(y) ** 2
    luminance = (2 * product + 2.55**2) / (squares + 2.55**2)
    contrast = (2 * (blur(x * y) - product) + 7.65**2) / (blur(x * x + y * y) - squares + 7.65**2)
    return {
        "mathieu-psnr": decibels(np.square(2 * (a - b)).sum()),
        "mathieu-sharpness": decibels(np.abs(edges(2 * a) - edges(2 * b)).sum()),
        "mathieu-ssim": (luminance * contrast).mean(),
    }


def scores(a: Image, b: Image) -> dict[str, Any]:
    ssim, common = skimage_metrics.structural_similarity, {"data_range": 1, "channel_axis": 0}
    tensors = torch.from_numpy(a)[None], torch.from_numpy(b)[None]
    return {
        "mse": skimage_metrics.mean_squared_error(a, b),
        "mae": np.abs(a - b).mean(),
        "psnr": skimage_metrics.peak_signal_noise_ratio(b, a, data_range=1),
        "sharpness": sharpness(a, b),
        "wang": ssim(a, b, gaussian_weights=True, use_sample_covariance=False, **common),
        "skimage": ssim(a, b, **common),
        "torchmetrics": structural_similarity_index_measure(*tensors, data_range=1.0),
        **mathieu(a, b),
    }


def metric_case(prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
    with np.errstate(divide="ignore"):
        frames = [scores(a.numpy() / 255, b.numpy() / 255) for a, b in zip(prediction, target)]
    columns = {name: [float(frame[name]) for frame in frames] for name in frames[0]}
    case = {name: torch.tensor(column, dtype=torch.float64) for name, column in columns.items()}
    return {"prediction": prediction, "target": target, **case}
