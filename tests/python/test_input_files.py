"""`--inputs` takes tensors as people save them."""

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from support import Function, Tagger, assert_same, export_tagger, tagger_inputs


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    """Its file, some inputs as arrays, and its result."""
    model, path = Tagger().requires_grad_(False), tmp_path_factory.mktemp("tagger") / "m.pt2"
    torch.export.save(export_tagger(model), path)
    inputs = tagger_inputs(3, 7)
    return path, {name: tensor.numpy() for name, tensor in inputs.items()}, model(**inputs)


@pytest.fixture
def run(command, tmp_path):
    """Gives the first output, and the lines on standard error."""

    def run_on(model, inputs):
        done = command.run("run", model, "--inputs", inputs, "-o", tmp_path / "out.safetensors")
        assert done.returncode == 0, done.stderr
        return load_file(tmp_path / "out.safetensors")["output_0"], done.stderr.splitlines()

    return run_on


def saved(function, example, path):
    torch.export.save(torch.export.export(Function(function), (example,)), path)
    return path


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, big_endian])
def test_archives_in_any_order_of_axes_and_bytes(tagger, save, layout, run, tmp_path):
    path, arrays, expected = tagger
    save(tmp_path / "in.npz", **{name: layout(array) for name, array in arrays.items()})
    result, notes = run(path, tmp_path / "in.npz")
    assert_same(result, expected)
    assert notes == []


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float64", "complex64"])
def test_a_single_array_is_the_only_input(dtype, run, tmp_path):
    array = (np.arange(24).reshape(2, 3, 4) % 7 * (1 + 2j if dtype == "complex64" else 1)).astype(dtype)
    model = saved(lambda x: x.flip(1), torch.from_numpy(array), tmp_path / "m.pt2")
    np.save(tmp_path / "x.npy", np.asfortranarray(big_endian(array)))
    result, notes = run(model, tmp_path / "x.npy")
    assert np.array_equal(result.numpy(), array[:, ::-1])
    assert notes == []


def test_arrays_without_names_are_taken_in_order(tagger, run, command, tmp_path):
    path, arrays, expected = tagger
    np.savez(tmp_path / "in.npz", *arrays.values())
    assert_same(run(path, tmp_path / "in.npz")[0], expected)
    np.save(tmp_path / "ids.npy", arrays["ids"])
    assert command.refusal("run", path, "--inputs", tmp_path / "ids.npy").endswith(
        "ids.npy holds 1 array without a name, but the model takes 2 inputs; "
        "save them with numpy.savez(file, ids=..., mask=...)"
    )


def test_other_widths_are_converted_with_a_note(tagger, run, command, tmp_path):
    path, arrays, expected = tagger
    save_file({"ids": arrays["ids"].astype(np.int32), "mask": arrays["mask"].astype(np.float64)}, tmp_path / "in")
    result, notes = run(path, tmp_path / "in")
    assert_same(result, expected)
    assert notes == [
        "lowbeam: note: input 'ids' was converted from int32 to int64",
        "lowbeam: note: input 'mask' was converted from float64 to float32",
    ]
    for arguments in (["bench", "--seconds", 0], ["check"]):
        done = command.run(*arguments, path, "--inputs", tmp_path / "in")
        assert (done.returncode, done.stderr.splitlines()) == (0, notes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_floats_are_rounded_as_pytorch_does(dtype, run, tmp_path):
    values = np.array([0.1, -1 / 3, 65504, 1e-60, np.inf, -np.inf, np.nan])
    np.save(tmp_path / "x.npy", values)
    result, _ = run(saved(torch.neg, torch.zeros(7, dtype=dtype), tmp_path / "m.pt2"), tmp_path / "x.npy")
    torch.testing.assert_close(result, -torch.from_numpy(values).to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "values", "message"),
    [
        (torch.int32, [[1, 2], [2**31, 4]], "int32, and its element [1, 0] is 2147483648, which int32 cannot hold;"),
        (torch.uint8, [[1, -1], [3, 4]], "its element [0, 1] is -1, which uint8 cannot hold; convert it first"),
        (torch.float32, [[1, 2], [3, -1e39]], "its element [1, 1] is -1e+39, which float32 cannot hold"),
        (torch.int64, [[1.0, 2], [3, 4]], "is float64, but the model was exported for int64; convert it first"),
        (torch.float32, [1.0, 2], "has shape [2], but its rank must be 2"),
        (
            torch.float32,
            np.zeros(2, "f4, i4"),
            "x.npy: the array holds records; save each field as an array of its own",
        ),
        (torch.float32, np.array([None]), "x.npy: the array's dtype, '|O', is not supported"),
    ],
)
def test_what_would_lose_more_is_refused(dtype, values, message, command, tmp_path):
    model = saved(torch.neg, torch.zeros(2, 2, dtype=dtype), tmp_path / "m.pt2")
    np.save(tmp_path / "x.npy", values)
    assert message in command.refusal("run", model, "--inputs", tmp_path / "x.npy")
