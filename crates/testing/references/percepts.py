"""timm's pooled features for two real frames."""

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor


def percept_case(name: str, frames: Tensor) -> dict[str, Tensor]:
    """`frames` are 320x240 bytes, of which the network sees the central 224x224."""
    network = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).double().eval()
    mean, deviation = (
        torch.tensor(values).view(3, 1, 1)
        for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    )
    crops = frames[:, :, 8:232, 48:272].double() / 255
    return {"frames": frames, "percepts": network((crops - mean) / deviation)}
