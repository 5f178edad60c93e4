"""Flow, decoding and percepts."""

import subprocess
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .row import Mode, Row, Work

FOOTAGE = Path(__file__).parents[2] / "examples/footage"
Image = NDArray[Any]


class Flow:
    """OpenCV's Dense Inverse Search, for frames of one size."""

    def __init__(self, height: int, width: int) -> None:
        self.search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        # We search small frames at full size, so it does too.
        self.search.setFinestScale(int(min(height, width) >= 96))
        self.grid = np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0).copy()

    def backwards(self, previous: Image, last: Image) -> Image:
        pair = [cv2.cvtColor(x, cv2.COLOR_BGR2GRAY) if x.ndim == 3 else x for x in (last, previous)]
        return self.search.calc(pair[0], pair[1], np.zeros(0, np.float32))

    def moved(self, last: Image, flow: Image) -> Image:
        nothing = np.zeros(0, np.float32)
        border = cv2.BORDER_REPLICATE
        return cv2.remap(last, self.grid + flow, nothing, cv2.INTER_CUBIC, borderMode=border)


def plant(row: Row) -> list[Image]:
    _, channels, height, width = row.size
    paths = sorted((FOOTAGE / "plant").glob("*.jpg"))
    images = [cv2.resize(np.asarray(cv2.imread(str(path))), (width, height)) for path in paths]
    return [image if channels == 3 else image[..., 2].copy() for image in images]


def flow(row: Row, _: Mode) -> Work:
    (previous, last), finder = plant(row), Flow(*row.size[2:])
    return Work(lambda: finder.moved(last, finder.backwards(previous, last)))


def decode(row: Row, _: Mode) -> Work:
    """Plain ffmpeg, whose frames go nowhere."""
    command = ["ffmpeg", "-v", "error", "-i", row.words["file"], "-pix_fmt", "rgb24", "-f", "null"]
    return Work(lambda: subprocess.run([*command, "-"], check=True))


def resnet(row: Row) -> torch.nn.Module:
    import timm

    network: torch.nn.Module = timm.create_model(row.words["model"], num_classes=0)
    return network.eval()


def percepts(row: Row, mode: Mode) -> Work:
    """Batch normalisation is folded into the convolutions."""
    from torch.fx.experimental.optimization import fuse

    from .multiscale import lay_out

    network, images = fuse(resnet(row)), torch.from_numpy(np.stack(plant(row)[:1] * row.size[0]))
    lay_out(network)

    def extract() -> Tensor:
        crops = images[:, 8:232, 48:272].permute(0, 3, 1, 2) / 255
        features: Tensor = network((crops - 0.45) / 0.225)
        return features

    return Work(torch.no_grad()(mode.cast(extract)))
