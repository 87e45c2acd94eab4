"""The spellings of Torch-TensorRT and `torch.onnx.export`, so that a script which works there needs few changes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lowbeam._native import Error

if TYPE_CHECKING:
    import torch

# These tune TensorRT's builder, its caches and its runtime, or ask for what lowbeam always does. None changes a result.
_WITHOUT_EFFECT = (
    *("optimization_level", "workspace_size", "max_aux_streams", "num_avg_timing_iters", "sparse_weights"),
    *("tiling_optimization_level", "l2_limit_for_tiling", "use_fast_partitioner", "use_python_runtime"),
    *("timing_cache_path", "cache_built_engines", "reuse_cached_engines", "custom_engine_cache"),
    *("engine_cache_dir", "engine_cache_size", "lazy_engine_init", "offload_module_to_cpu"),
    *("immutable_weights", "make_refittable", "version_compatible", "hardware_compatible"),
    *("pass_through_build_failures", "assume_dynamic_shape_support", "enable_experimental_decompositions"),
    *("enabled_precisions", "use_explicit_typing", "use_fp32_acc", "truncate_double", "truncate_long_and_double"),
    *("do_constant_folding", "optimize", "dynamo", "verbose"),
)
# For each, the values that lowbeam can honour, and what to say of any other.
_FIXED = {
    "export_params": ((True,), "the weights are always written"),
    "keep_initializers_as_inputs": ((False,), "weights are never inputs of the file"),
    "training": (("TrainingMode.EVAL",), "lowbeam compiles for inference only"),
    "report": ((False,), "use lowbeam.inspect"),
    "verify": ((False,), "use lowbeam.check"),
    "strict": ((False,), "give lowbeam a program that you have exported with strict=True"),
    "enable_autocast": ((False,), "use precision and keep_float32"),
    "ir": (("default", "dynamo"), "lowbeam starts from torch.export; for the other way, use torch.compile's backend"),
}
OPTION_NAMES = (*_WITHOUT_EFFECT, *_FIXED, "opset_version", "disable_tf32")
_RANGE = ("min_shape", "opt_shape", "max_shape")
EXAMPLE_NAMES = ("inputs", "arg_inputs", "kwarg_inputs", "dynamic_axes")


def translated(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options under lowbeam's names, less those that need no effect."""
    for name, (values, reason) in _FIXED.items():
        if name in given and given[name] not in values and str(given[name]) not in values:
            raise Error(f"{name}={given[name]!r} is not supported: {reason}")
    if not isinstance(precisions := given.get("enabled_precisions", ()), list | tuple | set | frozenset):
        raise Error(f"enabled_precisions must be a set of dtypes, such as {{torch.float32}}, not {precisions!r}")
    options = {name: value for name, value in given.items() if name not in OPTION_NAMES}
    if "opset_version" in given:
        _set_alias(options, "opset", "opset_version", given["opset_version"])
    if "disable_tf32" in given:
        _set_alias(options, "tf32", "disable_tf32", not given["disable_tf32"])
    return options


def _set_alias(options: dict[str, Any], name: str, alias: str, value: Any) -> None:
    if options.setdefault(name, value) != value:
        raise Error(f"{name} and {alias} contradict each other; give just one")


@contextlib.contextmanager
def as_torch_onnx_calls_it(
    source: Any, second: Any, third: Any, kwargs: Any, options: dict[str, Any]
) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Reads `export(model, args, f)`, and takes `model` and `f` out of the options. Yields them, `args` and `kwargs`.

    As there, the example may be one tensor, a dict at its end holds keywords, and the module is in eval mode meanwhile.
    """
    model = options.pop("model", source)
    path, args = (options.pop("f"), third if second is None else second) if "f" in options else (third, second)
    if not isinstance(path, str | os.PathLike):
        raise Error("export needs the path of the file to write, as in export(model, 'model.onnx', args)")
    if not hasattr(model, "training"):  # a program has its own example
        yield model, path, (), None
        return
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if not kwargs and args and isinstance(args[-1], Mapping):
        args, kwargs = args[:-1], args[-1]
    in_training = [module for module in model.modules() if module.training]
    try:
        for module in in_training:
            module.training = False
        yield model, path, args, kwargs
    finally:
        for module in in_training:
            module.training = True


@dataclass(frozen=True)
class DynamicAxes:
    """`torch.onnx.export`'s `dynamic_axes`, whose keys are the names that the file gives its inputs and outputs."""

    axes: Mapping[str, Mapping[int, str] | Sequence[int]]
    input_names: Sequence[str]
    output_names: Sequence[str]


class Input:
    """Stands for a tensor in an example call, as in Torch-TensorRT: by its `shape`, or by a range of shapes.

    Every axis on which `min_shape` and `max_shape` differ may vary between the two. `opt_shape` is the example's shape.
    """

    def __init__(
        self,
        shape: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
        *,
        dtype: Any = None,
        tensor_domain: tuple[float, float] | None = None,
        name: str = "",
        format: Any = None,
        **ranges: Sequence[int],
    ) -> None:
        """Describes the tensor.

        Args:
            ranges: `min_shape`, `opt_shape` and `max_shape`, in place of `shape`.
            dtype: PyTorch's, NumPy's or the name of one; float32 by default.
            tensor_domain: The example's values are drawn from this half-open interval.
            name: It has no effect, and nor has `format`, since an engine takes any strides.
        """
        if isinstance(shape, Mapping):
            ranges |= shape
            shape = None
        if set(ranges) != (set(_RANGE) if shape is None else set()):
            raise Error(f"an Input takes either a shape, or all of {', '.join(_RANGE)}; not {sorted(ranges)}")
        shapes = [tuple(ranges[key]) for key in _RANGE] if shape is None else [tuple(shape)]
        axes = zip(*shapes, strict=False)
        if len(set(map(len, shapes))) > 1 or any([0, *sizes] != sorted([0, *sizes]) for sizes in axes):
            raise Error(f"an Input needs 0 <= min_shape <= opt_shape <= max_shape on every axis, but has {shapes}")
        self.shape: Any = dict(zip(_RANGE, shapes, strict=True)) if shape is None else shapes[0]
        self.dtype, self.tensor_domain, self.name, self.format = dtype, tensor_domain, name, format

    def example_tensor(self, optimization_profile_field: str | None = None) -> torch.Tensor:
        """Without a domain it has random floats, or else ones, which are valid as token ids and as a mask."""
        import torch

        shape = self.shape[optimization_profile_field or "opt_shape"] if isinstance(self.shape, dict) else self.shape
        name = getattr(self.dtype, "__name__", str(self.dtype or "float32")).removeprefix("torch.")
        if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
            raise Error(f"an Input's dtype must be one of PyTorch's, such as torch.float16, not {self.dtype!r}")
        low, high = self.tensor_domain or ((0, 1) if dtype.is_floating_point else (1, 1))
        return (low + (high - low) * torch.rand(shape, generator=torch.Generator().manual_seed(0))).to(dtype)

    def __repr__(self) -> str:
        return f"lowbeam.Input({self.shape}, dtype={self.dtype})"
