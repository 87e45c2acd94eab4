"""Whatever happens to a file, the command runs it or says why not, within 2 GB and 10 s of processor time."""

import collections
import functools
import io
import random
import re
import struct
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save
from support import DATA
from support.archives import entries_of, zipped

MODEL = DATA / "releases/torch_2_14.pt2"
CAPS = {"as": 2_000_000_000, "cpu": 10}
EDGE_NUMBERS = [0, 1, 2, 3, 5, 7, 12, 64, 1000, -1, -2, 2**20, 2**31, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63), 0.5]


@functools.cache
def originals():
    """Each file's content, and the arguments that run a copy of it."""
    tensors = dict(np.load(MODEL.with_suffix(".inputs.npz")))
    arrays = entries_of(MODEL.with_suffix(".inputs.npz").read_bytes())
    inputs = {
        "stored.npz": zipped(arrays),
        "deflated.npz": zipped(arrays, zipfile.ZIP_DEFLATED),
        "inputs.safetensors": save(tensors),
    }
    models = sorted(DATA.glob("*/*.pt2")) + sorted(DATA.glob("*/*.lbe"))
    return {path.name: (path.read_bytes(), []) for path in models} | {
        name: (content, [MODEL, "--inputs"]) for name, content in inputs.items()
    }


def flip_bits(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 2, 8])):
        data[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
    return bytes(data)


def truncate(data, generator):
    return data[: generator.randrange(len(data))]


def splice(data, generator):
    """Puts one range in the place of another, which is as long half of the time."""
    source, target, length = (generator.randrange(limit) for limit in (len(data), len(data), 64))
    replaced = generator.choice([length + 1, generator.randrange(64)])
    return data[:target] + data[source : source + length + 1] + data[target + replaced :]


def edit_number(text, generator):
    numbers = list(re.finditer(rb"(?<=[ ,:(\[])-?\d+(?=[,)\]}])", text))
    if not numbers:
        return flip_bits(text, generator)
    number = generator.choice(numbers)
    return text[: number.start()] + str(generator.choice(EDGE_NUMBERS)).encode() + text[number.end() :]


def inside(damage, endings):
    """Damages an archive's entry or a safetensors header, and mends the checksums and lengths around it."""

    def damage_inside(data, generator):
        if not zipfile.is_zipfile(io.BytesIO(data)):
            end = 8 + struct.unpack_from("<Q", data)[0]
            header = damage(data[8:end], generator)
            return struct.pack("<Q", len(header)) + header + data[end:]
        entries = entries_of(data)
        name = generator.choice([name for name in entries if name.endswith(endings) and entries[name]])
        if name.endswith(".pt"):
            return zipped(entries | {name: damage_inside(entries[name], generator)})
        method = generator.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
        return zipped(entries | {name: damage(entries[name], generator)}, method)

    return damage_inside


PARSED = (".json", ".pt", ".pkl", ".npy")
DAMAGE = {
    "flipped bits": flip_bits,
    "truncated": truncate,
    "spliced": splice,
    "flipped bits inside": inside(flip_bits, PARSED),
    "spliced inside": inside(splice, PARSED),
    "a number edited": inside(edit_number, (".json", ".npy")),
}


@pytest.mark.parametrize("count", [60, pytest.param(2000, marks=pytest.mark.slow)])
def test_damaged_copies_are_run_or_refused(count, command, tmp_path):
    cases = [(name, how) for how in DAMAGE for name in originals()]
    outcomes, faults = collections.Counter(), []
    for seed in range(count):
        name, how = cases[seed % len(cases)]
        content, arguments = originals()[name]
        copy = tmp_path / f"{seed}.{name}"
        copy.write_bytes(DAMAGE[how](content, random.Random(seed)))
        done = command.run("run", *arguments, copy, "--threads", 2, caps=CAPS)
        ran = done.returncode == 0 and done.stdout.startswith("output_0: ")
        is_internal = re.search(r"bug in lowbeam|std::|::at\b|::_M_|basic_string", done.stderr)
        if ran or (done.returncode == 1 and done.stderr.startswith("lowbeam: ") and not is_internal):
            outcomes[copy.suffix, "ran" if ran else "refused"] += 1
            copy.unlink()
        else:
            faults.append(f"{copy} ({how}): status {done.returncode}, {done.stderr[:300]}")
    print(*(f"{suffix} {outcome}: {number}" for (suffix, outcome), number in sorted(outcomes.items())), sep="\n")
    assert not faults, "\n".join(faults)
    assert {outcome for _, outcome in outcomes} == {"ran", "refused"}
