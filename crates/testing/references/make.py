"""Writes the values that the tests compare with, from PyTorch, scikit-image and others.

    make.py OUT           the small set, which is kept beside this script
    make.py OUT FOOTAGE   the large set: Table 1's generator, ResNets, and clips in FOOTAGE

Inputs are stored as the tests read them, and every result is computed from them in f64.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from discriminator import discriminator_case
from generator import SMALL, TABLE_1, generator_case
from guidance import guided_case, opencv_case
from losses import loss_case
from lstm import composite_case, lstm_cases, optimiser_case
from metrics import metric_case
from percepts import percept_case
from safetensors.torch import save_file
from skimage.io import imread
from torch import Tensor

Pair = tuple[Tensor, Tensor]
COCKATOO = Path(__file__).parents[3] / "examples/footage/cockatoo"


def small_pairs() -> dict[str, Pair]:
    """Byte images, as [frame, channel, height, width]."""
    torch.manual_seed(0)

    def noise(*shape: int, low: int = 0, high: int = 256) -> Tensor:
        return torch.randint(low, high, shape)

    def frame(number: int) -> Tensor:
        pixels = imread(COCKATOO / f"{number:03}.jpg")
        return torch.from_numpy(pixels).permute(2, 0, 1)[None, :, 40:54, 150:169]

    flat = torch.ones(3, 1, 12, 12)
    halves = torch.zeros(1, 1, 12, 30)
    halves[..., 15:] = 1
    pairs = {
        "real": (frame(260), frame(261)),
        "tiny": (noise(2, 1, 11, 11), noise(2, 1, 11, 11)),
        "odd": (noise(1, 1, 13, 27), noise(1, 1, 13, 27)),
        "flat": (
            flat * torch.tensor([255, 255, 3]).view(3, 1, 1, 1),
            flat * torch.tensor([0, 140, 2]).view(3, 1, 1, 1),
        ),
        "halves": (halves * 255, halves * 131),
        "saturated": (noise(1, 3, 12, 13, low=254), noise(1, 3, 12, 13, low=254)),
    }
    return {name: (a.byte(), b.byte()) for name, (a, b) in pairs.items()}


def decode(video: Path, height: int, width: int) -> Tensor:
    command = ["ffmpeg", "-v", "error", "-i", str(video), "-fps_mode", "passthrough"]
    raw = subprocess.check_output([*command, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"])
    frames = np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)
    return torch.from_numpy(frames.copy()).permute(0, 3, 1, 2)


def carphone(footage: Path) -> Pair:
    distorted, pristine = (
        decode(footage / f"clips/carphone_{name}.mp4", 144, 176)
        for name in ("distorted", "pristine")
    )
    return distorted, pristine


def ucf_flows(lists: Path) -> dict[str, dict[str, Tensor]]:
    videos = [lists / line for line in (lists / "ucf-test.txt").read_text().split()]
    return {video.stem: opencv_case(decode(video, 240, 320)) for video in videos}


def save(path: Path, cases: dict[str, dict[str, Tensor]]) -> None:
    named = {
        f"{case}/{name}": tensor.detach().clone(memory_format=torch.contiguous_format)
        for case, tensors in cases.items()
        for name, tensor in tensors.items()
    }
    save_file(named, path.with_suffix(".safetensors"))


def main() -> None:
    out, *footage = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    if footage:
        pairs = {"carphone": carphone(footage[0])}
        generators = {"table-1": generator_case(TABLE_1, batch=2, size=32, margin=0)}
        save(out / "opencv", ucf_flows(footage[0] / "lists"))
        plant = decode(footage[0] / "clips/realshort.mp4", 240, 320)[::20]
        save(out / "percepts", {net: percept_case(net, plant) for net in ("resnet18", "resnet50")})
    else:
        pairs = small_pairs()
        generators = {"small": generator_case(SMALL, batch=2, size=8, margin=1e-4)}
        generators["guided"] = guided_case()
        save(out / "discriminator", {"small": discriminator_case()})
        save(out / "encoder_decoder", {"composite": composite_case()})
        save(out / "optimisers", {"quartic": optimiser_case()})

    def each_pair(
        case: Callable[..., dict[str, Tensor]], frames: int
    ) -> dict[str, dict[str, Tensor]]:
        return {name: case(a[:frames], b[:frames]) for name, (a, b) in pairs.items()}

    save(out / "generator", generators)
    save(out / "lstm", lstm_cases(large=bool(footage)))
    save(out / "losses", each_pair(loss_case, frames=8))
    save(out / "metrics", each_pair(metric_case, frames=1000))


if __name__ == "__main__":
    main()
