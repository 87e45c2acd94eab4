"""Splits a program between engines and PyTorch, and runs the parts together."""
