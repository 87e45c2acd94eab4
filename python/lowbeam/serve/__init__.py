"""Serves generators, embedders and engines over HTTP. It needs the extra `lowbeam[serve]`, and no torch."""

from lowbeam._extras import needing

with needing("serving needs an extra: pip install 'lowbeam[serve]'"):
    from lowbeam.serve._app import app, load
    from lowbeam.serve._process import run

__all__ = ["app", "load", "run"]
