"""The C library as it is installed: through ctypes, from C by pkg-config, and from C++ by CMake."""

import ctypes as c
import os
import re
from concurrent.futures import ThreadPoolExecutor, wait

import lowbeam
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import ROOT, assert_same, output_of
from support.c_library import ERROR, INTERRUPTED, MISMATCH, OK, Engine, Options, Shape, Tensor, open_library
from support.small_models import Countdown, Function, Tagger, Tally, export_tagger, tagger_inputs


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    output_of("cmake", "--install", ROOT / "build/release", "--component", "library", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    return open_library(next(prefix.rglob("liblowbeam.so")))


@pytest.fixture
def load(library, tmp_path):
    def load(source, *example, options=None):
        lowbeam.export(source, tmp_path / "m.lbe", example)
        handle = c.c_void_p()
        assert library.lowbeam_load(bytes(tmp_path / "m.lbe"), options and c.byref(options), c.byref(handle)) == OK
        return Engine(library, handle)

    return load


@pytest.fixture(scope="module")
def tagger():
    model = Tagger().eval()
    return model, export_tagger(model)


def test_the_library_exports_just_its_header(prefix, library):
    declared = set(re.findall(r"^LOWBEAM_API .*?(\w+)\(", (prefix / "include/lowbeam.h").read_text(), re.M))
    assert set(output_of("nm", "-D", "--defined-only", "--just-symbols", library._name).split()) == declared
    assert library.lowbeam_version().decode() == lowbeam.__version__


def test_ports_and_outputs_in_either_memory(library, load, tagger):
    engine = load(tagger[1], options=Options(c.sizeof(Options), b"cpu", threads=2, memory_limit=10**6))
    port = library.lowbeam_output(engine.handle, c.c_size_t(0)).contents
    assert (port.name, port.type, port.shape[: port.rank]) == (b"output_0", b"float32[batch, length, 11]", [-1, -1, 11])
    assert library.lowbeam_input(engine.handle, c.c_size_t(1)).contents.name == b"mask"
    assert not library.lowbeam_input(engine.handle, c.c_size_t(2))

    ids, mask = (x.T for x in tagger_inputs(7, 3).values())
    assert_same(engine(ids, mask), tagger[0](ids, mask))
    inputs, outputs = [Tensor.of(ids.numpy()), Tensor.of(mask.numpy())], (Tensor * 1)()
    assert engine.status([Tensor.of(x.numpy(), data=None) for x in (ids, mask)], outputs, "lowbeam_infer_shapes") == OK
    assert library.lowbeam_size_in_bytes(outputs) == 3 * 7 * 11 * 4
    memory = np.full(3 * 7 * 11 + 1, 99, np.float32)
    outputs[0] = Tensor.of(memory)
    assert engine.status(inputs, outputs) == OK
    assert (outputs[0].shape[:3], outputs[0].owner, memory[-1]) == ([3, 7, 11], None, 99)
    assert_same(memory[:-1].reshape(3, 7, 11), tagger[0](ids, mask))


def test_a_size_that_depends_on_the_data(load):
    x = torch.tensor([1.0, -2, 3])
    engine, outputs = load(Function(lambda x: x[x > 0]), x), (Tensor * 1)()
    assert engine.status([Tensor.of(x.numpy())], outputs, "lowbeam_infer_shapes") == OK
    assert outputs[0].shape[: outputs[0].rank] == [-1]
    assert engine(x).tolist() == [1, 3]


def test_bad_calls_are_refused_by_name(library, load, tagger):
    engine, room = load(tagger[1]), np.zeros(200, np.float32)
    ids, mask = (x.numpy() for x in tagger_inputs(2, 3).values())
    good, free = [Tensor.of(ids), Tensor.of(mask)], Tensor()
    for inputs, output, status, message in [
        (good[:1], free, ERROR, "the model has 2 inputs, but the count is 1"),
        (good[::-1], free, MISMATCH, "input 'ids' is float32, but the model was exported for int64"),
        ([good[0], Tensor.of(mask[:1])], free, MISMATCH, "axis 0 must be 2"),
        ([good[0], Tensor.of(mask, data=None)], free, ERROR, "input 'mask': its data is null"),
        ([good[0], Tensor.of(mask, data=mask.ctypes.data + 1)], free, ERROR, "must be aligned to 4 bytes"),
        ([good[0], Tensor.of(mask, dtype=99)], free, ERROR, "99 is no lowbeam_dtype"),
        ([good[0], Tensor.of(mask, rank=17)], free, ERROR, "its rank must be from 0 to 16, not 17"),
        ([good[0], Tensor.of(mask, shape=Shape(2, -3))], free, ERROR, "has a negative size"),
        ([good[0], Tensor.of(mask, shape=Shape(2**62, 2**62))], free, ERROR, "input 'mask': "),
        ([good[0], Tensor.of(mask[::-1])], free, ERROR, "input 'mask': "),
        ([Tensor.of(large := ids + 11), good[1]], free, ERROR, f"index {large[0, 0]} is out of range"),
        (
            good,
            Tensor.of(room, capacity=263),
            ERROR,
            "'output_0': it is float32[2, 3, 11], of 264 bytes, but its capacity is 263",
        ),
        ([good[0], Tensor.of(room[194:].reshape(2, 3))], Tensor.of(room), ERROR, "overlaps that of input 1"),
        (good, Tensor.of(room, owner=8), ERROR, "it still holds an earlier result"),
    ]:
        outputs = (Tensor * 1)(output)
        assert engine.status(inputs, outputs) == status, message
        assert message in library.lowbeam_last_error().decode()
        assert outputs[0].owner == output.owner
    assert library.lowbeam_run(None, None, 0, None, 0) == ERROR
    assert library.lowbeam_last_error() == b"the argument 'engine' is null"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (None, "absent.pt2: cannot open the file"),
        (Options(), "set it to sizeof(lowbeam_options)"),
        (Options(c.sizeof(Options), of_a_later_release=1), "upgrade the library"),
        (Options(c.sizeof(Options), b"tpu"), "there is no engine for the device 'tpu'"),
        (Options(c.sizeof(Options), memory_limit=-1), "a memory limit is a positive number"),
        (Options.of("quantise=int8"), "there is no option named 'quantise'; did you mean 'quantize'?"),
        (Options.of("tf32"), "a setting has the form NAME=VALUE, unlike 'tf32'"),
        (Options.of("tf32=yes"), "tf32 must be 'true' or 'false', not 'yes'"),
        (Options(Options.device.offset, b"never read"), "absent.pt2: cannot open the file"),
    ],
)
def test_bad_loads_are_refused(library, options, message):
    handle = c.c_void_p(1)
    assert library.lowbeam_load(b"absent.pt2", options and c.byref(options), c.byref(handle)) == ERROR
    assert message in library.lowbeam_last_error().decode()
    assert not handle


def test_ports_are_found_by_either_name(library, load):
    engine, index = load(Function(lambda x: {"low": x - 1, "high": x + 1}), torch.ones(2)), c.c_size_t()
    port = library.lowbeam_output(engine.handle, c.c_size_t(1)).contents
    assert (port.name, port.model_name) == (b"output_1", b"high")
    for name, expected in [(b"high", 1), (b"low", 0), (b"output_1", 1)]:
        assert (library.lowbeam_find_output(engine.handle, name, c.byref(index)), index.value) == (OK, expected)
    assert (library.lowbeam_find_input(engine.handle, b"args_0", c.byref(index)), index.value) == (OK, 0)
    assert library.lowbeam_find_output(engine.handle, b"logits", c.byref(index)) == ERROR
    assert library.lowbeam_last_error() == b"the model has no output named 'logits'; it has 'low', 'high'"


def test_sessions_new_weights_and_saving(library, load, tmp_path):
    model, other, x = Tally().eval(), Tally().eval(), torch.randn(4)
    engine, session = load(model, x), Engine(library, c.c_void_p())
    first = engine(x)
    assert library.lowbeam_new_session(engine.handle, c.byref(session.handle)) == OK
    assert_same([first, engine(x), session(x)], [model(x), model(x), first])
    save_file(other.state_dict(), tmp_path / "other.safetensors")
    assert library.lowbeam_update_weights(engine.handle, bytes(tmp_path / "other.safetensors")) == OK
    del engine
    assert library.lowbeam_reset_state(session.handle) == OK
    assert library.lowbeam_save(session.handle, bytes(tmp_path / "other.lbe")) == OK
    assert_same([session(x), lowbeam.load(tmp_path / "other.lbe")(x)], [other(x)] * 2)


def test_partial_checkpoints_and_the_example_need_options(library, tmp_path):
    model, x, part, saved = Tally().eval(), torch.randn(4), tmp_path / "part.safetensors", tmp_path / "saved.lbe"
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    save_file({"layer.bias": torch.zeros(4)}, part)
    for is_asked in (False, True):
        engine = Engine(library, c.c_void_p())
        options = Options(size=c.sizeof(Options), partial_weights=is_asked, keep_example=is_asked)
        assert library.lowbeam_load(bytes(tmp_path / "m.pt2"), c.byref(options), c.byref(engine.handle)) == OK
        assert (library.lowbeam_update_weights(engine.handle, bytes(part)) == OK) == is_asked
        assert library.lowbeam_save(engine.handle, bytes(tmp_path / "m.pt2")) != OK
        assert library.lowbeam_save(engine.handle, bytes(saved)) == OK
        assert (x.numpy().tobytes() in saved.read_bytes()) == is_asked


def test_another_thread_can_interrupt(library, load):
    engine, forever = load(Countdown(), torch.tensor(3)), np.array(2**62)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(engine.status, [Tensor.of(forever)], (Tensor * 1)())
        while wait([call], 0.05).not_done:
            library.lowbeam_interrupt(engine.handle)
    assert call.result() == INTERRUPTED
    assert engine(torch.tensor(4)) == 8


def test_the_manuals_program_builds_by_pkg_config(prefix, tmp_path):
    model = torch.nn.Linear(4, 3).eval()
    torch.export.save(torch.export.export(model, (torch.ones(2, 4),)), tmp_path / "model.pt2")
    program = "".join(re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/command-and-c-api.md").read_text(), re.M | re.S))
    (tmp_path / "main.c").write_text(program)
    folder = next(prefix.rglob("lowbeam.pc")).parent
    flags = output_of("pkg-config", "--cflags", "--libs", "lowbeam", env=os.environ | {"PKG_CONFIG_PATH": str(folder)})
    output_of("cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c", *flags.split(), cwd=tmp_path)
    printed = output_of("./a.out", cwd=tmp_path, env={"LD_LIBRARY_PATH": str(folder.parent)})
    assert_same(torch.tensor(list(map(float, printed.split()))), model(torch.arange(8.0).view(2, 4)).flatten())


def test_the_example_server_builds_by_cmake(prefix, tagger, tmp_path):
    def text_of(tensor):
        return f"[{' '.join(map(str, tensor.shape))}] {' '.join(map(str, tensor.flatten().tolist()))}"

    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    output_of("cmake", "-S", ROOT / "examples/server", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    output_of("cmake", "--build", tmp_path)
    torch.export.save(tagger[1], tmp_path / "m.pt2")
    calls = [tagger_inputs(1 + i % 8, 1 + i % 5) for i in range(40)]
    requests = [f"{i} {' '.join(map(text_of, call.values()))}" for i, call in enumerate(calls)]
    requests += ["short [1 2] 3", "wide [9 1] 0 0 0 0 0 0 0 0 0 [9 1] 0 0 0 0 0 0 0 0 0"]
    lines = output_of(tmp_path / "server", tmp_path / "m.pt2", input="\n".join(requests), env={}).splitlines()
    answers = dict(line.split(" ", 1) for line in lines)
    assert answers["short"] == "error: the elements of ids do not fill its shape"
    assert answers["wide"].startswith("error: input 'ids' has shape [9, 1], but ids_dim0 must be from 0 to 8")
    for i, call in enumerate(calls):
        shape, elements = answers[str(i)][1:].split("]")
        result = torch.tensor(list(map(float, elements.split()))).view(list(map(int, shape.split())))
        assert_same(result, tagger[0](**call))
