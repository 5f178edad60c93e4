"""The generator, the discriminator and both together. Frames are stacked as channels."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .pixels import l1_gdl
from .row import ADAM_BYTES, Mode, Row, Work, descent, frames, products, weight_count

TABLE_1 = [[128, 256, 128]] * 2 + [[128, 256, 512, 256, 128]] * 2
KERNELS = [[3, 3, 3, 3], [5, 3, 3, 5], [5, 3, 3, 3, 3, 5], [7, 5, 5, 5, 5, 7]]
WIDTHS = {
    "paper": TABLE_1,
    "narrow": [[width // 8 for width in scale] for scale in TABLE_1],
    "guided": [[32] * 2, [32] * 3, [32] * 3, [32, 32, 32, 16]],
}
JUDGING_KERNELS = [[3], [3, 3, 3], [5, 5, 5], [7, 7, 5, 5]]
JUDGING_WIDTHS = {
    "paper": [[64], [64, 128, 128], [128, 256, 256], [128, 256, 512, 128]],
    "narrow": [[32], [32, 32, 64], [32, 32, 64], [32, 32, 64, 128]],
}
JUDGING_HIDDEN = {"paper": [[512, 256]] + [[1024, 512]] * 3, "narrow": [[256, 128]] * 4}


def pyramid(images: Tensor) -> list[Tensor]:
    levels = [images]
    for _ in range(3):
        levels.insert(0, F.avg_pool2d(levels[0], 2, ceil_mode=True))
    return levels


def doubled(coarse: Tensor, like: Tensor, how: str) -> Tensor:
    fine: Tensor = F.interpolate(coarse, scale_factor=2.0, mode=how)
    return fine[..., : like.shape[2], : like.shape[3]]


def with_relus(layers: list[nn.Module]) -> list[nn.Module]:
    return [part for layer in layers for part in (layer, nn.ReLU(inplace=True))]


class Generator(nn.Module):
    def __init__(self, model: str, channels: int) -> None:
        super().__init__()
        self.channels, self.scales = channels, nn.ModuleList()
        for scale, (widths, kernels) in enumerate(zip(WIDTHS[model], KERNELS)):
            inputs = channels * (5 if scale else 4)
            if model == "guided":
                inputs, kernels = 8 * channels + 7, [3] * (len(widths) + 1)
            sizes = zip(pairwise([inputs, *widths, channels]), kernels)
            layers = with_relus([nn.Conv2d(*pair, k, padding=k // 2) for pair, k in sizes])
            self.scales.append(nn.Sequential(*layers[:-1]))
        lay_out(self)

    def forward(self, context: Tensor, guide: Tensor | None = None) -> list[Tensor]:
        if guide is not None:
            return self.correct(context, guide)
        drawn: list[Tensor] = []
        for network, level in zip(self.scales, pyramid(2 * context - 1)):
            if drawn:
                estimate = doubled(drawn[-1], level, "nearest")
                drawn.append((estimate + network(torch.cat([level, estimate], 1))).tanh())
            else:
                drawn.append(network(level).float().tanh())
        return [(frame + 1) / 2 for frame in drawn]

    def correct(self, context: Tensor, guide: Tensor) -> list[Tensor]:
        width = self.channels
        first = guide[:, :width]
        later = torch.cat([context[:, width:], first, first, first, first], 1)
        changes = 8 * (torch.cat([context, guide[:, width:]], 1) - later)
        sizes = torch.unflatten(changes.abs(), 1, (-1, width)).mean(2)
        motions = pyramid(torch.cat([changes, 1 + (sizes + 0.01).log() / 2], 1))
        activity = (255 / 8 * pyramid(sizes.mean(1, keepdim=True))[0]).clamp(max=1)
        starts, predictions = pyramid(first), list[Tensor]()
        correction = torch.zeros_like(starts[0])
        for network, motion, start in zip(self.scales, motions, starts):
            if predictions:
                correction = doubled(correction, start, "bilinear")
                activity = doubled(activity, start, "bilinear")
            output = network(torch.cat([motion, 2 * (start + correction) - 1], 1))
            correction = correction + activity * output / 8
            predictions.append(start + correction)
        return predictions


class Discriminator(nn.Module):
    def __init__(self, model: str, channels: int, side: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList()
        for scale, (widths, kernels) in enumerate(zip(JUDGING_WIDTHS[model], JUDGING_KERNELS)):
            sizes = zip(pairwise([5 * channels, *widths]), kernels)
            layers = with_relus([nn.Conv2d(*pair, kernel) for pair, kernel in sizes])
            left = (side >> (3 - scale)) - sum(kernels) + len(kernels)
            if scale == 3:
                layers, left = [*layers, nn.MaxPool2d(2)], left // 2
            features = [widths[-1] * left * left, *JUDGING_HIDDEN[model][scale], 1]
            linears = with_relus([nn.Linear(*pair) for pair in pairwise(features)])
            self.scales.append(nn.Sequential(*layers, nn.Flatten(), *linears[:-1]))
        lay_out(self)

    def forward(self, context: Tensor, futures: list[Tensor]) -> Tensor:
        levels = zip(self.scales, pyramid(context), futures)
        logits = [network(2 * torch.cat([past, next], 1) - 1) for network, past, next in levels]
        return torch.cat(logits, 1).float()


def lay_out(model: nn.Module) -> None:
    for weight in model.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)


def pixel_loss(predictions: list[Tensor], target: Tensor) -> Tensor:
    return torch.stack([l1_gdl(*pair) for pair in zip(predictions, pyramid(target))]).sum()


def judging_loss(logits: Tensor) -> Tensor:
    """The first half of the batch is real."""
    real, predicted = logits.chunk(2)
    return (F.softplus(-real) + F.softplus(predicted)).mean(0).sum()


def clip(row: Row, count: int) -> Tensor:
    batch, channels, height, width = row.size
    return frames(batch, count * channels, height, width)


def generator_of(row: Row) -> tuple[Generator, list[Tensor]]:
    inputs = [clip(row, 4) for _ in range(2 if row.words["model"] == "guided" else 1)]
    return Generator(row.words["model"], row.size[1]), inputs


def discriminator_of(row: Row) -> tuple[Discriminator, list[object]]:
    model = Discriminator(row.words["model"], row.size[1], row.size[2])
    return model, [clip(row, 4), pyramid(clip(row, 1))]


def forward_products(
    build: Callable[[Row], tuple[nn.Module, list[Tensor] | list[object]]], row: Row
) -> float:
    with torch.device("meta"):
        model, inputs = build(row)
        return products(model, lambda: model(*inputs))


def generator(row: Row, mode: Mode) -> Work:
    (model, inputs), count = generator_of(row), forward_products(generator_of, row)
    if "train" not in row:
        predict = mode.wrap(lambda *inputs: model(*inputs)[-1].clamp(0, 1))
        return Work(mode.inference(model, predict, *inputs), count, 4 * weight_count(model))
    loss = mode.wrap(lambda target, *inputs: pixel_loss(model(*inputs), target))
    descend, target = descent(model.parameters()), clip(row, 1)
    return Work(lambda: descend(loss(target, *inputs)), 3 * count, ADAM_BYTES * weight_count(model))


def discriminator(row: Row, mode: Mode) -> Work:
    (model, _), count = discriminator_of(row), forward_products(discriminator_of, row)
    loss = mode.wrap(lambda context, future: judging_loss(model(context, pyramid(future))))
    descend, inputs = descent(model.parameters()), (clip(row, 4), clip(row, 1))
    return Work(lambda: descend(loss(*inputs)), 3 * count, ADAM_BYTES * weight_count(model))


def adversarial(row: Row, mode: Mode) -> Work:
    (model, (context,)), (judge, _), target = generator_of(row), discriminator_of(row), clip(row, 1)
    descend, oppose = descent(model.parameters()), descent(judge.parameters())

    @mode.wrap
    def judging() -> Tensor:
        with torch.no_grad():
            futures = [torch.cat(pair) for pair in zip(pyramid(target), model(context))]
        return judging_loss(judge(torch.cat([context, context]), futures))

    @mode.wrap
    def fooling() -> Tensor:
        predictions = model(context)
        fooled = F.softplus(-judge(context, predictions)).sum()
        return pixel_loss(predictions, target) + 0.05 * fooled

    def step() -> None:
        oppose(judging())
        judge.requires_grad_(False)
        descend(fooling())
        judge.requires_grad_(True)

    count = 4 * forward_products(generator_of, row) + 8 * forward_products(discriminator_of, row)
    return Work(step, count, ADAM_BYTES * (weight_count(model) + weight_count(judge)))
