"""One convolution."""

import torch
from torch import nn

from .row import WINOGRAD, Mode, Row, Work, frames


def layer(row: Row, mode: Mode) -> Work:
    out, kernel, stride = map(row.number, ["out", "kernel", "stride"])
    conv = nn.Conv2d(row.size[1], out, kernel, stride, kernel // 2)
    conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
    images, forward = frames(*row.size), mode.wrap(conv.forward)
    batch, _, height, width = row.size
    pixels = batch * -(-height // stride) * -(-width // stride)
    products = pixels * conv.weight.numel() / (WINOGRAD.get(kernel, 1) if stride == 1 else 1)
    traffic = images.nbytes + conv.weight.nbytes + 4 * pixels * out
    if "train" not in row:
        return Work(mode.inference(conv, forward, images), products, traffic)
    leaves = [images.requires_grad_(), *conv.parameters()]

    def step() -> object:
        output = forward(images)
        return torch.autograd.grad(output, leaves, torch.ones_like(output))

    return Work(step, 3 * products, 3 * traffic)
