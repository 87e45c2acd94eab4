"""Operators that lowbeam cannot know, and a model with one in the middle."""

import torch
from torch import nn


def define(name, has_fake=True):
    """Each test that registers a decomposition needs an operator of its own."""

    def soft_clip(x: torch.Tensor, bound: float) -> torch.Tensor:
        return torch.from_numpy(x.cpu().numpy().clip(-bound, bound)).to(x.device) + 0.1 * x

    op = torch.library.custom_op(f"testing::{name}", soft_clip, mutates_args=())
    if has_fake:
        op.register_fake(lambda x, bound: torch.empty_like(x))
    return op


def soft_clip_in_torch(x, bound):
    return x.clamp(-bound, bound) + 0.1 * x


soft_clip = define("soft_clip")


@torch.library.custom_op("testing::positive_rows", mutates_args=())
def positive_rows(x: torch.Tensor) -> torch.Tensor:
    return x[x[:, 0] > 0]


@positive_rows.register_fake
def _(x):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(), x.shape[1])


@torch.library.custom_op("testing::halve_", mutates_args=("x",))
def halve_(x: torch.Tensor) -> None:
    x.div_(2)


class Sandwich(nn.Module):
    def __init__(self, op=soft_clip):
        super().__init__()
        self.first, self.last, self.op = nn.Linear(4, 8), nn.Linear(8, 3), op

    def forward(self, x):
        rows = self.first(x).tanh().flatten(0, 1)
        return self.last(self.op(rows, 0.3)).view(*x.shape[:2], 3)
