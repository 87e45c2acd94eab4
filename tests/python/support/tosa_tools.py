"""Arm's validator and reference model. They pin an old NumPy, so `make test-full` gives them their own environment."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch


def run(tool, *arguments):
    if "TOSA_TOOLS" not in os.environ:
        pytest.skip("TOSA_TOOLS must name the folder of the programs of tosa-tools")
    done = subprocess.run([Path(os.environ["TOSA_TOOLS"], tool), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[:3000]


def validate(path, profiles="pro_int,pro_fp", extensions="controlflow,bf16"):
    target = f"specification_version=1.0 level=8k profiles={profiles} extensions={extensions}"
    run(
        "tosa-opt", path, f"--tosa-attach-target={target}", "--tosa-validate=strict-op-spec-alignment", "-o", os.devnull
    )


def reference_model(path):
    validate(path)
    folder, text = path.parent, path.read_text()
    signature = next(line for line in text.splitlines() if "func.func" in line)
    inputs = [f"TosaInput_{i}" for i in range(len(re.findall("%", signature)))]
    outputs = [f"TosaOutput_{i}" for i in range(signature.split("->")[1].count("tensor<"))]
    run("tosa-translate", "--serialize", path, "-o", folder / "m.tosa")
    files = {"ifm_file": [f"{name}.npy" for name in inputs], "ofm_file": [f"{name}.npy" for name in outputs]}
    (folder / "test.json").write_text(
        json.dumps({"tosa_file": "m.tosa", "ifm_name": inputs, "ofm_name": outputs} | files)
    )

    def call(*tensors):
        for name, tensor in zip(files["ifm_file"], tensors, strict=True):
            np.save(folder / name, (tensor.int() if tensor.dtype == torch.int64 else tensor).numpy())
        run("tosa_reference_model", "--test_desc", folder / "test.json")
        return [torch.from_numpy(np.load(folder / name)) for name in files["ofm_file"]]

    return call
