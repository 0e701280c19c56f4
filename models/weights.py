"""Seeded weights for a PyTorch module, with the statistics of a trained one.

A library's own initialisation suits training, not testing: zero biases, unit scales and layer scales
of 1e-6 hide a kernel that drops them, and BatchNorm's default statistics let activations die out.
"""

import math

import numpy as np
import torch
from torch import nn

from models.catalog import image

CALIBRATION_IMAGES = 8


def _fan_in(module: nn.Module, weight: torch.Tensor) -> int:
    if isinstance(module, nn.ConvTranspose2d):
        return module.in_channels * math.prod(module.kernel_size) // math.prod(module.stride)
    if type(module).__name__ == "Conv1D":  # GPT-2's linear layer, stored transposed
        return weight.shape[0]
    return weight[0].numel()


def _fill(module: nn.Module, name: str, parameter: torch.Tensor, norm_scale: float) -> None:
    if name == "bias":
        parameter.normal_(0, 0.1)
    elif name == "layer_scale":
        parameter.uniform_(0.1, 0.5)
    elif name != "weight" or isinstance(module, nn.Embedding):  # class tokens and positions too
        parameter.normal_(0, 0.1)
    elif parameter.ndim == 1:
        parameter.uniform_(0.6 * norm_scale, 1.2 * norm_scale)
    else:
        gain = 2 if parameter.ndim == 4 else 1  # a rectifier follows a convolution and halves its power
        parameter.normal_(0, math.sqrt(gain / _fan_in(module, parameter)))


@torch.no_grad()
def seed_weights(network: nn.Module, norm_scale: float = 1.0, seed: int = 0) -> None:
    """Redraws every parameter, so that each one matters. `norm_scale` sizes the normalisations' scales."""
    torch.manual_seed(seed)
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            _fill(module, name, parameter, norm_scale)


@torch.no_grad()
def measure_batch_statistics(network: nn.Module, image_size: int) -> None:
    """Sets each BatchNorm's mean and variance to what it sees in one forward pass."""
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    if not norms:
        return
    rng = np.random.default_rng(1000)  # far from the seeds that tests use for inputs
    batch = np.concatenate([image(rng, image_size)["input"] for _ in range(CALIBRATION_IMAGES)])
    network.eval()
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    network(torch.from_numpy(batch))
    network.eval()
