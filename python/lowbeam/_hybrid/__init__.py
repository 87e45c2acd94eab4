"""Engines that run among PyTorch's own operators: partitioned programs, `optimize` and the `torch.compile` backend."""
