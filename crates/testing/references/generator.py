"""The multi-scale generator's loss, gradients and ten Adam steps, in PyTorch."""

import itertools

import torch
import torch.nn.functional as F
from losses import gdl, gdl_terms, lp
from torch import Tensor

# For each scale: the hidden widths, and the kernel sizes.
Shape = list[tuple[list[int], list[int]]]
SMALL: Shape = [([4], [3, 3]), ([5, 4], [5, 3, 1]), ([4], [7, 5])]
TABLE_1: Shape = [
    ([128, 256, 128], [3, 3, 3, 3]),
    ([128, 256, 128], [5, 3, 3, 5]),
    ([128, 256, 512, 256, 128], [5, 3, 3, 3, 3, 5]),
    ([128, 256, 512, 256, 128], [7, 5, 5, 5, 5, 7]),
]


def draw_weights(shape: Shape) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for scale, (widths, kernels) in enumerate(shape):
        channels = [15 if scale else 12, *widths, 3]
        for layer, kernel in enumerate(kernels):
            conv = torch.nn.Conv2d(channels[layer], channels[layer + 1], kernel)
            weights |= conv.state_dict(prefix=f"scales.{scale}.{layer}.")
    return weights


def forward(
    shape: Shape, weights: dict[str, Tensor], context: Tensor, target: Tensor
) -> tuple[Tensor, float]:
    """The l1 + GDL loss, and how near zero any argument of ReLU or |x| came."""
    losses, kinks = [], []
    prediction: Tensor | None = None
    for scale, (widths, kernels) in enumerate(shape):
        shrink = 2 ** (len(shape) - 1 - scale)
        x, y = (F.avg_pool2d(2 * v.flatten(1, 2).double() - 1, shrink) for v in (context, target))
        coarse = None if prediction is None else F.interpolate(prediction, scale_factor=2.0)
        x = x if coarse is None else torch.cat([x, coarse], 1)
        for layer in range(len(kernels)):
            name = f"scales.{scale}.{layer}"
            x = F.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], padding="same")
            if layer < len(widths):
                kinks.append(x)
                x = x.relu()
        prediction = (x if coarse is None else coarse + x).tanh()
        kinks += [prediction - y, prediction.diff(dim=2), prediction.diff(dim=3)]
        kinks += gdl_terms(prediction, y)
        losses.append(lp(prediction, y, 1) + gdl(prediction, y, 1))
    return torch.stack(losses).sum(), min(kink.abs().min().item() for kink in kinks)


def generator_case(shape: Shape, batch: int, size: int, margin: float) -> dict[str, Tensor]:
    """Uses the first seed that keeps every kink at least `margin` away."""
    for seed in itertools.count():
        torch.manual_seed(seed)
        start = draw_weights(shape)
        context, target = (torch.rand(batch, frames, 3, size, size) for frames in (4, 1))
        weights = {name: weight.double().requires_grad_() for name, weight in start.items()}
        if forward(shape, weights, context, target)[1] >= margin:
            break
    case = {"context": context, "target": target}
    case |= {f"weight/{name}": weight for name, weight in start.items()}
    rate = 1e-4 if shape is TABLE_1 else 1e-2
    adam, losses = torch.optim.Adam(weights.values(), rate), []
    for step in range(10):
        losses.append(forward(shape, weights, context, target)[0])
        for (name, weight), gradient in zip(
            weights.items(), torch.autograd.grad(losses[-1], list(weights.values()))
        ):
            weight.grad = gradient
            if step == 0:
                case[f"gradient/{name}"] = gradient.float()
        adam.step()
    return case | {"losses": torch.stack(losses), "rate": torch.tensor(rate, dtype=torch.float64)}
