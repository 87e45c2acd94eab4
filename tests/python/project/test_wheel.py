"""What pip makes of the project, in a new environment that has no torch."""

import os
import sys

import numpy as np
import pytest
import torch
from support import ROOT, assert_same, output_of, servers
from support.small_models import Tagger, export_tagger, tagger_inputs

pytestmark = pytest.mark.slow

USE = """import importlib.util, lowbeam, numpy as np
assert importlib.util.find_spec("torch") is None
np.savez("from_python.npz", output_0=lowbeam.load("m.pt2")(**np.load("in.npz")))"""
# Those that a manylinux wheel may count on.
EVERYWHERE = ("ld-linux", "libc.", "libgcc_s.", "libm.", "libstdc++.", "libz.", "linux-vdso")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_needs_nothing_else(source, tmp_path, chat_file, embedder_file):
    if source == "wheel":
        output_of("make", "wheel", f"VENV={sys.prefix}", f"DIST={tmp_path}", cwd=ROOT)
        (package,) = tmp_path.glob("lowbeam-*-manylinux*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    output_of(sys.executable, "-m", "venv", venv := tmp_path / "venv")
    # With the same relative paths as in the checkout, ccache has nearly all of the objects.
    cached = {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path), "SKBUILD_BUILD_DIR": "build/wheel"}
    output_of(venv / "bin/pip", "install", package, cwd=tmp_path, env=os.environ | cached)

    model, inputs = Tagger().eval(), tagger_inputs(3, 4)
    torch.export.save(export_tagger(model), tmp_path / "m.pt2")
    np.savez(tmp_path / "in.npz", **inputs)
    bare = {"cwd": tmp_path, "env": {"PATH": str(venv / "bin")}}
    output_of(venv / "bin/python", "-c", USE, **bare)
    output_of("lowbeam", "run", "m.pt2", "--inputs", "in.npz", "-o", "from_command.npz", **bare)
    for name in ("from_python.npz", "from_command.npz"):
        assert_same(np.load(tmp_path / name)["output_0"], model(**inputs))

    (packages,) = venv.glob("lib/*/site-packages")
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(packages / "lowbeam"))
    binaries = [
        path
        for path in [venv / "bin/lowbeam", *packages.glob("lowbeam*/**/*")]
        if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"
    ]
    assert {venv / "bin/lowbeam", packages / "lowbeam/bin/lowbeam", *packages.glob("lowbeam/*.so")} <= set(binaries)
    for line in output_of("ldd", *binaries).splitlines():
        assert str(venv) in line or os.path.basename(line.split()[0]).startswith(EVERYWHERE), line

    output_of(venv / "bin/pip", "install", "lowbeam[serve]")
    assert not (packages / "torch").exists()
    with servers.serving_by_command("lowbeam", chat_file, embedder_file, **bare) as server:
        assert server.ask("/v1/embeddings", {"model": "e", "input": "Hello"})[0] == 200
        chat = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}]}
        assert server.ask("/v1/chat/completions", chat)[0] == 200
