"""The network, and made-up points that no straight line separates."""

import torch
from torch import nn


def new_network():
    return nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 2))


def points(seed):
    """Half of them lie inside the disc."""
    x = torch.randn(400, 2, generator=torch.Generator().manual_seed(seed))
    return x, (x.norm(dim=1) < 1.177).long()
