"""The FX target: graphs of Core ATen operators, made from the IR."""
