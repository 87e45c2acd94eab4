"""Small models that many tests use."""

import torch
from torch import nn
from torch.export import Dim


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Tagger(nn.Module):
    """Has a weight of each kind: tied, packed, dense, folded and unused."""

    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(11, 8), nn.Linear(8, 8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.log_gain, self.spare = nn.Parameter(torch.randn(8)), nn.Parameter(torch.randn(2))

    def forward(self, ids, mask):
        return self.head(self.mix(self.embed(ids)).tanh() * self.log_gain.exp()) * mask[..., None]


class Tally(nn.Module):
    def __init__(self, after=lambda x: x):
        super().__init__()
        self.layer, self.after = nn.Linear(4, 4), after
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        return self.after(self.total.add_(self.layer(x)) * 2)


class Countdown(nn.Module):
    """Takes as long as it is told to."""

    def __init__(self, has_state=False):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()) if has_state else None)

    def forward(self, turns):
        if self.calls is not None:
            self.calls.add_(1)
        return torch.while_loop(
            lambda left, done: left > 0, lambda left, done: (left - 1, done + 2), (turns, turns * 0)
        )[1]


def tagger_inputs(batch, length):
    return {"ids": torch.randint(11, (batch, length)), "mask": torch.rand(batch, length)}


def tagger_call(batch, length):
    return tuple(tagger_inputs(batch, length).values())


def export_tagger(model):
    sizes = {0: Dim("batch", max=8), 1: Dim("length", min=1, max=32)}
    return torch.export.export(model, tagger_call(2, 5), dynamic_shapes=(sizes, sizes))


class Nested(nn.Module):
    def forward(self, pair, times, *, extras, mode="sum", mask=None):
        total = pair[0] * times - pair[1] + extras["shift"] * extras["scale"]
        return {"total": total, "parts": (total.sum(-1), [pair[0], None]), "rows": total.shape[0], "mode": mode}


def nested_call(rows=3):
    extras = {"scale": torch.randn(4), "shift": torch.randn(4)}
    return ([torch.randn(rows, 4), torch.randn(rows, 4)], 2), {"mask": None, "extras": extras, "mode": "sum"}
