"""Keeps the graphs of `optimize` and `torch.compile` on disk, so that another process need not export them."""
