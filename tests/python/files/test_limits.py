"""Small files that ask for much are refused at a limit, and real sizes are not. Size expressions and graph text are
tested in tests/cpp/limits_test.cpp."""

import json
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from support import DATA
from support.archives import as_bytes, entries_of, with_entry, zipped
from support.small_models import Function
from torch import nn

MODEL = DATA / "releases/torch_2_14.pt2"
PICKLED = DATA / "releases/torch_2_7.pt2"
CAPS = {"as": 2_000_000_000}


@pytest.fixture
def refusal_of(command, tmp_path):
    """Of a model, or of inputs for MODEL, within 2 GB."""

    def refusal(content, as_inputs=False):
        (tmp_path / "file").write_bytes(content)
        return command.refusal("run", *([MODEL, "--inputs"] if as_inputs else []), tmp_path / "file", caps=CAPS)

    return refusal


def safetensors_of(records, data=b""):
    header = json.dumps(records).encode()
    return struct.pack("<Q", len(header)) + header + data


def npy_of(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header


def edited(function, example, edit):
    """A .pt2 file whose graph `edit` has changed."""

    def change(text):
        program = json.loads(text)
        edit(program["graph_module"]["graph"])
        return json.dumps(program)

    exported = torch.export.export(Function(function), (example,))
    return with_entry(as_bytes(torch.export.save, exported), "model.json", change)


def test_a_zip_bomb_is_not_inflated(refusal_of):
    bomb = zipped({"x.npy": npy_of((40_000_000,)).ljust(160_000_100, b"\0")}, zipfile.ZIP_DEFLATED)
    assert refusal_of(bomb, as_inputs=True).endswith(
        f"once inflated, the zip archive has 160000100 bytes, and the limit is {128_000_000 + 32 * len(bomb)}; "
        "save it without compression"
    )
    nested = with_entry(PICKLED.read_bytes(), "dict.pt", lambda inner: zipped(entries_of(inner), zipfile.ZIP_DEFLATED))
    assert "the pickle's archive is compressed, which torch.save never does" in refusal_of(nested)


def test_no_bytes_stand_for_several_tensors(refusal_of):
    archive = bytearray(zipped({"a.npy": bytes(1000), "b.npy": b""}))
    first, second = archive.index(b"PK\1\2"), archive.rindex(b"PK\1\2")
    archive[second : second + 46] = archive[first : first + 46]
    assert "it has no room for its entry 'b.npy'" in refusal_of(archive, as_inputs=True)
    record = {"dtype": "F32", "shape": [2], "data_offsets": [1, 9]}
    overlapping = safetensors_of({"a": record, "b": record}, bytes(9))
    assert "tensor 'b': its data overlaps that of another" in refusal_of(overlapping, as_inputs=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy_of((1,) * 17), "the array has more than 16 axes, which is the limit; merge some of them"),
        (npy_of((0, 2**25, 2**25)), "a tensor of shape [0, 33554432, 33554432] has more than 281474976710656 elements"),
        (npy_of((2, 2**40, 2**40)), "a size overflows 64 bits: 1099511627776 * 1099511627776"),
        (npy_of((-1,)), "a tensor cannot have shape [-1]"),
        (
            safetensors_of({"x": {"dtype": "U8", "shape": [1] * 17, "data_offsets": [0, 1]}}, b"x"),
            "tensor 'x': a tensor has 17 axes, and the limit is 16",
        ),
        (safetensors_of({"x": {"dtype": "U8", "data_offsets": [0] * 1_000_001}}), "has more than 1000000 items"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_shapes(content, message, refusal_of):
    assert message in refusal_of(content, as_inputs=True)


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        (2, 4_000_000_000_001, "the file has 4000000000001 bytes, and the limit is 4000000000000; split the weights"),
        (1_000_000_001, 2**30, "the safetensors header has 1000000001 bytes, and the limit is 1000000000"),
    ],
)
def test_sizes_of_files(header, size, message, command, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(struct.pack("<Q", header) + b"{}")
        file.truncate(size)
    assert message in command.refusal("run", MODEL, "--inputs", tmp_path / "sparse")
    (tmp_path / "sparse").unlink()


def test_a_checkpoint_of_140_gb_is_within_the_limits(command, tmp_path):
    """It is a sparse file, and one of its weights is used."""
    size, count = 2 * 8192 * 8192, 1044
    records = {
        f"{i}.weight": {"dtype": "BF16", "shape": [8192, 8192], "data_offsets": [i * size, (i + 1) * size]}
        for i in range(count)
    }
    with (tmp_path / "w.safetensors").open("wb") as file:
        header = json.dumps(records).encode().ljust(2**17 - 8)
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + count * size)
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(8192, 8192, dtype=torch.bfloat16))
        torch.export.save(torch.export.export(model, (torch.tensor([5]),)), tmp_path / "m.pt2")
    np.save(tmp_path / "ids.npy", [5])
    options = ["--weights", tmp_path / "w.safetensors", "--inputs", tmp_path / "ids.npy"]
    assert command.output("run", tmp_path / "m.pt2", *options).startswith("output_0: bfloat16[1, 8192] 0 0")
    (tmp_path / "w.safetensors").unlink()


PICKLES = {
    "the pickle has more than 256 levels of nesting": b"N" + b"\x85" * 100_000 + b".",
    "the pickle has more than 8000000 instructions": b"N" * 8_000_001 + b".",
    "the pickle repeats its objects too often": b"N" + b"q\0h\0\x86" * 60 + b".",
    # Each of these globals would be a copy of its name.
    "an object made by 'xxx": b"X\0\x10\0\0" + b"x" * 4096 + b"q\0" + b"h\0h\0\x93" * 300_000 + b")R.",
}


@pytest.mark.parametrize("message", PICKLES)
def test_pickles(message, refusal_of):
    archive = zipped({"archive/data.pkl": PICKLES[message]})
    assert message in refusal_of(with_entry(PICKLED.read_bytes(), "state_dict.pt", lambda _: archive))


def test_deep_json(refusal_of):
    deep = with_entry(MODEL.read_bytes(), "model.json", lambda _: "[" * 100_000 + "]" * 100_000)
    assert "the program has more than 256 levels of nesting, which is the limit" in refusal_of(deep)


def test_too_many_calls_or_arguments(refusal_of):
    def add_calls(graph):
        graph["nodes"] += [{}] * 500_000

    def add_arguments(graph):
        graph["nodes"][0]["inputs"] += [{"name": "x", "arg": {"as_ints": [0] * 900_000}}] * 6

    x = torch.ones(2)
    assert "the program has 500001 operator calls, and the limit is 500000" in refusal_of(
        edited(torch.neg, x, add_calls)
    )
    assert "the program has more than 5000000 arguments" in refusal_of(edited(torch.neg, x, add_arguments))


def test_a_long_chain_of_views(refusal_of):
    def repeat(graph):
        (node,) = graph["nodes"]
        again = node | {"inputs": [{"name": "self", "arg": node["outputs"][0]}], "metadata": {}}
        graph["nodes"] += [again] * 4100

    assert "a tensor has more than 4096 views, one of another" in refusal_of(edited(torch.t, torch.eye(2), repeat))


def test_a_transposed_convolution_that_pytorch_would_not_write(refusal_of):
    def convolve(x):
        return torch.conv_transpose1d(x[0], x[0], stride=2)

    def widen_stride(graph):
        graph["nodes"][-1]["inputs"][3]["arg"] = {"as_ints": [2**24]}

    def add_an_axis(graph):
        graph["nodes"][-1]["inputs"][0]["arg"] = graph["inputs"][0]

    x = torch.ones(1, 1, 1, 3)
    assert "its stride has 16777216 positions, and the limit is 16384" in refusal_of(edited(convolve, x, widen_stride))
    assert "its input has 4 axes, and its weight 3" in refusal_of(edited(convolve, x, add_an_axis))


def test_what_is_within_the_limits_but_beyond_the_memory(refusal_of, command, tmp_path):
    huge = torch.export.export(Function(lambda x: x.expand(2**36).sin()), (torch.ones(1),))
    assert "out of memory: cannot allocate 274.88 GB" in refusal_of(as_bytes(torch.export.save, huge))

    archive = zipped({"archive/data.pkl": b"N" * 7_000_000 + b"."})
    (tmp_path / "m.pt2").write_bytes(with_entry(PICKLED.read_bytes(), "state_dict.pt", lambda _: archive))
    assert "out of memory" in command.refusal("run", tmp_path / "m.pt2", caps={"as": 200_000_000})

    script = f"""if True:
        import lowbeam, resource
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 200_000_000,) * 2)
        lowbeam.load({str(tmp_path / "m.pt2")!r})
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1] == "lowbeam.Error: out of memory"
