"""The composite LSTM: on nn.LSTM where that has the cells, and otherwise a step at a time."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .multiscale import lay_out
from .row import ADAM_BYTES, WINOGRAD, Mode, Row, Work, descent, numbers, weight_count

FRAMES = 10
LIT = 0.05
State = tuple[Tensor, Tensor]


def connection(row: Row, inputs: int, outputs: int, bias: bool = True) -> nn.Module:
    if "kernel" not in row:
        return nn.Linear(inputs, outputs, bias)
    return nn.Conv2d(inputs, outputs, row.number("kernel"), padding="same", bias=bias)


def over_time(layer: nn.Module, sequence: Tensor) -> Tensor:
    outputs: Tensor = layer(sequence.flatten(0, 1))
    return outputs.view(*sequence.shape[:2], *outputs.shape[1:])


def gates(recurrent: Tensor, drive: Tensor, cell: Tensor, peepholes: Tensor) -> State:
    enter, forget, candidate, leave = (recurrent + drive).chunk(4, 1)
    kept = (forget + peepholes[1] * cell).sigmoid() * cell
    cell = kept + (enter + peepholes[0] * cell).sigmoid() * candidate.tanh()
    return (leave + peepholes[2] * cell).sigmoid() * cell.tanh(), cell


class PeepholeLayer(nn.Module):
    """All its inputs go through one product, and a decoder with none has only a bias."""

    def __init__(self, row: Row, inputs: int, units: int) -> None:
        super().__init__()
        self.input = connection(row, inputs, 4 * units, False) if inputs else None
        self.recurrent = connection(row, units, 4 * units)
        self.peepholes = nn.Parameter(torch.zeros(3, units, *[1, 1] * ("kernel" in row)))
        self.gates: Callable[..., State] = gates

    def forward(self, inputs: Tensor, state: State | None) -> tuple[Tensor, State]:
        drives = over_time(self.input, inputs) if self.input else inputs.new_zeros(len(inputs), 1)
        hidden, cell = state or (None, torch.zeros_like(drives[0].chunk(4, 1)[0]))
        outputs = []
        for drive in drives.unbind():
            recurrent = drive.new_zeros(1) if hidden is None else self.recurrent(hidden)
            hidden, cell = self.gates(recurrent, drive, cell, self.peepholes)
            outputs.append(hidden)
        if cell.dim() == 2:
            return torch.stack(outputs), (outputs[-1], cell)
        return torch.cat(outputs).view(len(outputs), *cell.shape), (outputs[-1], cell)


class Stack(nn.ModuleList):
    def __init__(self, row: Row, inputs: int) -> None:
        sizes = pairwise([inputs, *numbers(row.words["units"])])
        super().__init__(
            PeepholeLayer(row, *pair) if "peepholes" in row else nn.LSTM(max(pair[0], 1), pair[1])
            for pair in sizes
        )

    def forward(self, flow: Tensor, states: list[State] | None) -> tuple[Tensor, list[State]]:
        last = []
        for index, layer in enumerate(self):
            flow, state = layer(flow, states[index] if states else None)
            last.append(state)
        return flow, last


class Composite(nn.Module):
    """Sequences are time first, and already cut into patches."""

    def __init__(self, row: Row, width: int) -> None:
        super().__init__()
        self.conditioned, top = "conditioned" in row, numbers(row.words["units"])[-1]
        self.encoder = Stack(row, width)
        self.decoders = nn.ModuleList([Stack(row, 0), Stack(row, width * self.conditioned)])
        self.heads = nn.ModuleList(connection(row, top, width) for _ in range(2))
        lay_out(self)

    def decode(self, which: int, inputs: Tensor, states: list[State]) -> tuple[Tensor, list[State]]:
        hidden, states = self.decoders[which](inputs, states)
        return over_time(self.heads[which], hidden), states

    def loss(self, past: Tensor, future: Tensor) -> Tensor:
        states, nothing = self.encoder(past, None)[1], past.new_zeros(FRAMES, past.shape[1], 1)
        late = torch.cat([0 * future[:1], future[:-1]]) if self.conditioned else nothing
        logits = [self.decode(which, x, states)[0] for which, x in enumerate([nothing, late])]
        losses = [
            F.binary_cross_entropy_with_logits(x.float(), truth, reduction="sum")
            for x, truth in zip(logits, [past.flip(0), future])
        ]
        return losses[0] + losses[1]

    def predict(self, past: Tensor) -> Tensor:
        states = self.encoder(past, None)[1]
        if not self.conditioned:
            return self.decode(1, past.new_zeros(FRAMES, past.shape[1], 1), states)[0].sigmoid()
        future = [torch.zeros_like(past[:1])]
        for _ in range(FRAMES):
            logits, states = self.decode(1, future[-1], states)
            future.append(logits.sigmoid())
        return torch.cat(future[1:])


def sequence(row: Row) -> Tensor:
    batch, *shape = row.size
    values = torch.rand(FRAMES * batch, *shape)
    values *= torch.rand_like(values) < (1 if "dense" in row else LIT)
    if "kernel" not in row:
        return values.view(FRAMES, batch, -1)
    values = F.pixel_unshuffle(values, row.number("patch"))
    values = values.contiguous(memory_format=torch.channels_last)
    return values.view(FRAMES, batch, *values.shape[1:])


def least_products(row: Row, past: Tensor) -> float:
    """Zero inputs and the zero first state need none."""
    units, width, kernel = numbers(row.words["units"]), past.shape[2], row.number("kernel")
    decoders, passes = (2, 3) if "train" in row else (1, 1)
    lit = 1 if "dense" in row or "kernel" in row else LIT
    recurrent = sum(4 * size * size for size in units) * (1 + decoders - 1 / FRAMES)
    between = sum(4 * below * size for below, size in pairwise(units)) * (1 + decoders)
    inner = recurrent + between + decoders * units[-1] * width
    read = lit + ("conditioned" in row) * (lit if "train" in row else 1)
    each = passes * inner + min(passes, 2) * read * 4 * width * units[0]
    return each * past.numel() / width * math.pow(kernel, 2) / WINOGRAD.get(kernel, 1)


def composite(row: Row, mode: Mode) -> Work:
    past, future = sequence(row), sequence(row)
    model, count = Composite(row, past.shape[2]), least_products(row, past)
    for layer in model.modules():
        if mode.compiled and isinstance(layer, PeepholeLayer):
            layer.gates = torch.compile(gates, dynamic=False)
    if "train" not in row:
        predict = mode.cast(model.predict)
        recurrent = sum(4 * size * size for size in numbers(row.words["units"]))
        # Without storing them in less, each step's weights are read at least every other step.
        return Work(mode.inference(model, predict, past), count, 4 * FRAMES * recurrent)
    loss, descend = mode.cast(model.loss), descent(model.parameters())
    return Work(lambda: descend(loss(past, future)), count, ADAM_BYTES * weight_count(model))
