"""`--inputs` takes tensors as people save them."""

import lowbeam
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from support import assert_same
from support.small_models import Function, Tagger, export_tagger, tagger_inputs
from torch import nn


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


class Three(nn.Module):
    def forward(self, ids, mask, scale=2, types=None):
        return ids * mask * scale + 100 * types


def test_arrays_without_names_go_by_the_order_of_forward(run, command, tmp_path):
    ids, mask, types = (torch.full((2,), value) for value in (5, 1, 3))
    keywords, expected = {"types": types, "scale": 2, "mask": mask}, Three()(ids, mask, 2, types)
    lowbeam.export(Three(), tmp_path / "m.lbe", (ids,), keywords)
    np.savez(tmp_path / "in.npz", ids, mask, types)
    np.savez(tmp_path / "first.npz", ids, mask=mask, types=types)
    np.savez(tmp_path / "twice.npz", types, ids=ids, mask=mask)
    assert_same([run(tmp_path / "m.lbe", tmp_path / name)[0] for name in ("in.npz", "first.npz")], [expected] * 2)
    assert "'ids' is given both" in command.refusal("run", tmp_path / "m.lbe", "--inputs", tmp_path / "twice.npz")

    torch.export.save(torch.export.export(Three(), (ids,), keywords), tmp_path / "keywords.pt2")
    saved(lambda batch: Three()(**batch), {"ids": ids, "types": types, "mask": mask}, tmp_path / "dict.pt2")
    for name in ("keywords.pt2", "dict.pt2"):
        assert "does not record their order" in command.refusal("run", tmp_path / name, "--inputs", tmp_path / "in.npz")


def test_arrays_that_the_model_does_not_take_get_a_note(tagger, run, tmp_path):
    path, arrays, expected = tagger
    np.savez(tmp_path / "in.npz", **arrays, text=np.array(["a", "b"]))
    result, (note,) = run(path, tmp_path / "in.npz")
    assert_same(result, expected)
    assert note.startswith("lowbeam: note: the model has no input named 'text'")


def test_zeros_and_ones_are_a_bool_mask(run, command, tmp_path):
    model = saved(lambda mask: (~mask).float(), torch.tensor([True, True]), tmp_path / "m.pt2")
    np.save(tmp_path / "x.npy", [0, 1])
    result, notes = run(model, tmp_path / "x.npy")
    assert (result.tolist(), notes) == ([1, 0], ["lowbeam: note: input 'args_0' was converted from int64 to bool"])
    np.save(tmp_path / "x.npy", [0, 2])
    assert "[1] is 2, which bool cannot hold" in command.refusal("run", model, "--inputs", tmp_path / "x.npy")


def test_python_takes_a_mask_of_integers_that_is_itself_indexed():
    model, mask = Function(lambda mask: mask[torch.tensor([1, 1, 0])].float()), torch.tensor([True, False])
    assert_same(lowbeam.compile(model, (mask,))(mask.long()), model(mask.long()))


def test_python_takes_int32_ids_and_integer_masks():
    table, ids, mask = torch.randn(9, 4), torch.tensor([[1, 7]]), torch.tensor([[True, False]])
    model = Function(lambda ids, mask: (table[ids + 1] * mask[..., None]).masked_fill(~mask[..., None], 3))
    engine, expected = lowbeam.compile(model, (ids, mask)), model(ids, mask)
    assert_same([engine(ids.int(), mask.long()), engine(ids.int().numpy(), mask.byte().numpy())], [expected] * 2)
    with pytest.raises(lowbeam.Error, match="is int64, but the model was exported for bool"):
        engine(ids, mask * 2)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x + 1, torch.int64),
        (lambda x: (x * 2**30 * 4).float(), torch.int64),
        (lambda x: torch.arange(2.0)[x], torch.bool),
        (lambda x: (~x).float(), torch.bool),
        (lambda x: (x + x).float(), torch.bool),
    ],
)
def test_but_not_where_pytorch_would_tell_the_difference(function, dtype):
    example = torch.tensor([1, 0], dtype=dtype)
    assert repr(function(example)) != repr(function(example.int()))
    with pytest.raises(lowbeam.Error, match="is int32, but the model was exported for"):
        lowbeam.compile(Function(function), (example,))(example.int())
