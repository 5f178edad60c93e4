"""A line of rows.txt, and what the peer builds from it."""

import ctypes
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

# How many times fewer multiplications Winograd's algorithm needs, by kernel size.
WINOGRAD = {2: 100 / 36, 3: 4.0, 4: 6.25, 5: 6.25, 6: 324 / 64, 7: 196 / 64}
# Adam reads a weight, its gradient and two means. The gradient, the weight and the means are written.
ADAM_BYTES = 8 * 4
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


class Row:
    """A kind of work, a size, and words that are flags or key=value."""

    def __init__(self, line: str) -> None:
        self.line = line
        self.kind, size, *words = line.split()
        self.size = numbers(size)
        self.words = {word.partition("=")[0]: word.partition("=")[2] for word in words}

    def __contains__(self, word: str) -> bool:
        return word in self.words

    def number(self, key: str) -> int:
        return int(self.words.get(key, "1"))


@dataclass(frozen=True)
class Mode:
    """One way to run PyTorch."""

    bf16: bool = False
    compiled: bool = False
    frozen: bool = False

    def wrap(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        inner = torch.compile(function, dynamic=False) if self.compiled else function
        return self.cast(inner)

    def cast(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return torch.autocast("cpu", torch.bfloat16)(function) if self.bf16 else function

    def inference(
        self, model: nn.Module, function: Callable[..., Tensor], *inputs: Tensor
    ) -> Callable[[], Tensor]:
        """Calls a `function` of `model` with no graph. Frozen, its weights are packed only once."""
        model.eval().requires_grad_(False)
        if self.frozen:
            torch._inductor.config.freezing = torch._dynamo.config.allow_rnn = True
            function = torch.compile(function, dynamic=False)
        return torch.no_grad()(lambda: function(*inputs))


@dataclass
class Work:
    """One iteration, with the fewest multiply-adds that it needs and the bytes that it must move."""

    step: Callable[[], object]
    products: float = 0
    traffic: float = 0


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split("x")]


def frames(*shape: int) -> Tensor:
    return torch.rand(shape).contiguous(memory_format=torch.channels_last)


def products(model: nn.Module, run: Callable[[], object]) -> float:
    """The multiply-adds of the convolutions and linear layers that `run` calls, on meta tensors."""
    total = 0.0

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        nonlocal total
        if isinstance(layer, nn.Conv2d | nn.Linear):
            unstrided = isinstance(layer, nn.Conv2d) and layer.stride == (1, 1)
            saving = WINOGRAD.get(layer.weight.shape[-1], 1) if unstrided else 1
            total += output.numel() * layer.weight[0].numel() / saving

    for layer in model.modules():
        layer.register_forward_hook(count)
    run()
    return total


def weight_count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def descent(weights: Iterable[Tensor]) -> Callable[[Tensor], None]:
    """Takes a step of fused Adam down a loss, and finds no other weights' gradients."""
    weights = list(weights)
    adam = torch.optim.Adam(weights, 1e-4, fused=True)

    def descend(loss: Tensor) -> None:
        torch.autograd.backward(loss, inputs=weights)
        adam.step()
        adam.zero_grad()

    return descend


def keep_pages() -> None:
    """Stops glibc from returning freed pages, whose faults can slow PyTorch several times over."""
    for option, value in {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}.items():
        ctypes.CDLL(None).mallopt(option, value)
