"""`optimize` and the `torch.compile` backend: they compile a live module when it is called, and follow its changes."""
