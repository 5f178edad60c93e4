"""torch.nn.LSTM's outputs and gradients, alone and as a composite model, and optimisers' steps."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def rounded(*shape: int) -> Tensor:
    """Values in f64 that f32 holds exactly."""
    return (2 * torch.rand(*shape) - 1).double().requires_grad_()


def with_gradients(named: dict[str, Tensor], loss: Tensor) -> dict[str, Tensor]:
    gradients = torch.autograd.grad(loss, list(named.values()))
    values = {name: value.float() for name, value in named.items()}
    return values | {
        f"gradient.{name}": slope for name, slope in zip(named, gradients, strict=True)
    }


def lstm_case(batch: int, steps: int, inputs: int, units: int, layers: int) -> dict[str, Tensor]:
    torch.manual_seed(0)
    lstm = nn.LSTM(inputs, units, layers, batch_first=True).double()
    x, hidden, cell = rounded(batch, steps, inputs), *(rounded(layers, batch, units) for _ in "hc")
    outputs, state = lstm(x, (hidden, cell))
    results = {"outputs": outputs, "last_hidden": state[0], "last_cell": state[1]}
    # The loss is the sum of each result's sine, so that every one has a gradient of its own.
    loss = torch.stack([result.sin().sum() for result in results.values()]).sum()
    named = {"inputs": x, "hidden": hidden, "cell": cell, **dict(lstm.named_parameters())}
    return with_gradients(named, loss) | results


def composite_case() -> dict[str, Tensor]:
    """An unconditioned reconstruction, which runs in reverse, and a conditioned future."""
    torch.manual_seed(0)
    width, units = 6, 5
    past, truth = torch.rand(2, 4, width).double(), torch.rand(2, 3, width).double()
    encoder, backwards, forwards = (
        nn.LSTM(width, units, 2, batch_first=True).double() for _ in "ebf"
    )
    heads = [nn.Linear(units, width).double() for _ in "bf"]
    state = encoder(past)[1]
    reconstruction = heads[0](backwards(torch.zeros_like(past), state)[0]).flip(1)
    late = torch.cat([torch.zeros_like(truth[:, :1]), truth[:, :-1]], 1)
    future = heads[1](forwards(late, state)[0])
    entropy = nn.BCEWithLogitsLoss(reduction="sum")
    parts = {"encoder": encoder, "reconstruction": backwards, "future": forwards}
    modules: dict[str, nn.Module] = {
        **parts,
        "reconstruction.head": heads[0],
        "future.head": heads[1],
    }
    named: dict[str, Tensor] = {
        f"{part}.{name}": weight
        for part, module in modules.items()
        for name, weight in module.named_parameters()
    }
    del named["reconstruction.weight_ih_l0"]
    loss = entropy(reconstruction, past) + entropy(future, truth)
    frames = {"past": past.float(), "truth": truth.float()}
    return (
        with_gradients(named, loss)
        | frames
        | {"reconstructed": reconstruction, "predicted": future}
    )


def lstm_cases(large: bool) -> dict[str, dict[str, Tensor]]:
    if large:
        return {"wide": lstm_case(33, 10, 700, 300, 2), "long": lstm_case(2, 1000, 8, 40, 1)}
    return {"one": lstm_case(1, 1, 1, 1, 1), "stacked": lstm_case(3, 6, 5, 9, 3)}


def optimiser_case() -> dict[str, Tensor]:
    """Twenty steps on the sum of fourth powers, with weight decay 0.1 and a norm of at most 2."""
    torch.manual_seed(0)
    start = rounded(2, 37).detach()
    makers: dict[str, Callable[[list[Tensor]], torch.optim.Optimizer]] = {
        "adam": lambda ws: torch.optim.Adam(ws, 0.02, weight_decay=0.1),
        "sgd": lambda ws: torch.optim.SGD(ws, 0.02, weight_decay=0.1),
        "momentum": lambda ws: torch.optim.SGD(ws, 0.02, 0.9, weight_decay=0.1),
        "rmsprop": lambda ws: torch.optim.RMSprop(ws, 0.02, 0.95, weight_decay=0.1, momentum=0.9),
    }
    case = {"start": start.float()}
    for name, make in makers.items():
        weights = [row.clone().requires_grad_() for row in start]
        optimiser = make(weights)
        for _ in range(20):
            optimiser.zero_grad()
            torch.autograd.backward(torch.stack(weights).pow(4).sum())
            nn.utils.clip_grad_norm_(weights, 2.0)
            optimiser.step()
        case[name] = torch.stack(weights)
    return case
