"""The examples as PyTorch scripts: `python -m peer.commands COMMAND FOLDER CLIP [CLIP]`.

FOLDER holds the model, and gets any output. The model is the narrow generator.
"""

import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from .multiscale import Generator, pixel_loss
from .pixels import centres, edge_errors, frame_means, similarity
from .row import descent, keep_pages
from .video import Flow, Image

STEPS, BATCH, PATCH, HORIZON, STRIDE = 200, 16, 32, 4, 3


def read(path: str) -> Iterator[Image]:
    video = cv2.VideoCapture(path)
    while (frame := video.read())[0]:
        yield frame[1]


def stacked(images: list[Image]) -> Tensor:
    return torch.from_numpy(np.concatenate(images, 2))[None].permute(0, 3, 1, 2) / 255


def load(folder: Path) -> Generator:
    model = Generator("narrow", 3)
    model.load_state_dict(torch.load(folder / "model.pt"))
    return model.requires_grad_(False)


def scores(a: Tensor, b: Tensor, *masks: Tensor) -> Tensor:
    """Each metric on whole frames, and then under each mask."""
    maps = [(a - b).square(), (a - b).abs(), edge_errors(a, b), similarity(a, b)]
    regions: list[list[Tensor | None]] = [[None] * len(maps)]
    regions += [[mask, mask, mask[..., 1:, 1:], centres(mask)] for mask in masks]
    pairs = (pair for region in regions for pair in zip(maps, region))
    return torch.cat([frame_means(*pair) for pair in pairs])


def train(folder: Path, clip: str) -> None:
    video, model = np.stack(list(read(clip))), Generator("narrow", 3)
    descend, random = descent(model.parameters()), np.random.default_rng(0)
    room = np.array(video.shape[:3]) - [4, PATCH - 1, PATCH - 1]
    for _ in range(STEPS):
        corners = random.integers(room, size=(BATCH, 3))
        patches = [video[t : t + 5, y : y + PATCH, x : x + PATCH] for t, y, x in corners]
        batch = torch.cat([stacked(list(patch)) for patch in patches])
        descend(pixel_loss(model(batch[:, :12]), batch[:, 12:]))
    torch.save(model.state_dict(), folder / "model.pt")


def predict(folder: Path, clip: str) -> None:
    model, context = load(folder), stacked(list(deque(read(clip), 4)))
    size, codec = (context.shape[3], context.shape[2]), cv2.VideoWriter.fourcc(*"mp4v")
    writer = cv2.VideoWriter(str(folder / "theirs.mp4"), codec, 25, size)
    for _ in range(HORIZON):
        frame = model(context)[-1].clamp(0, 1)
        writer.write((255 * frame[0]).round().byte().permute(1, 2, 0).contiguous().numpy())
        context = torch.cat([context[:, 3:], frame], 1)
    writer.release()


def evaluate(folder: Path, clip: str) -> None:
    model, video, rows = load(folder), list(read(clip)), []
    finder = Flow(*video[0].shape[:2])
    for target in range(4, len(video), STRIDE):
        context, truth = video[target - 4 : target], stacked([video[target]])
        flow = finder.backwards(*context[2:])
        moving = torch.from_numpy(flow).norm(dim=2)[None, None] > 0.5
        for frame in [model(stacked(context))[-1], stacked([finder.moved(context[3], flow)])]:
            rows.append(scores(frame, truth, moving))
    print(torch.stack(rows).view(-1, 4, 4).nanmean(0))


def compare(_: Path, *clips: str) -> None:
    pairs, compiled = zip(*map(read, clips)), torch.compile(scores)
    print(torch.stack([compiled(stacked([a]), stacked([b])) for a, b in pairs]).mean(0))


if __name__ == "__main__":
    keep_pages()
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
