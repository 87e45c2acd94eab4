"""The spellings of Torch-TensorRT and `torch.onnx.export`, so that a script which works there needs few changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
    "ir": (("default", "dynamo"), "lowbeam starts from torch.export; for the other way, use torch.compile's backend"),
}
OPTION_NAMES = (*_WITHOUT_EFFECT, *_FIXED, "opset_version", "disable_tf32")
EXAMPLE_NAMES = ("inputs", "arg_inputs", "kwarg_inputs", "dynamic_axes")


def translated(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options under lowbeam's names, less those that need no effect."""
    for name, (values, reason) in _FIXED.items():
        if name in given and given[name] not in values:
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
        shape: Sequence[int] | None = None,
        *,
        min_shape: Sequence[int] | None = None,
        opt_shape: Sequence[int] | None = None,
        max_shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        name: str = "",
        format: torch.memory_format | None = None,
    ) -> None:
        """The dtype is float32 by default. `name` and `format` have no effect: an engine takes any strides."""
        given = {"min_shape": min_shape, "opt_shape": opt_shape, "max_shape": max_shape}
        ranges = {key: tuple(sizes) for key, sizes in given.items() if sizes is not None}
        if len(ranges) != (3 if shape is None else 0):
            raise Error("an Input takes either a shape, or all of min_shape, opt_shape and max_shape")
        shapes = list(ranges.values())
        if len(set(map(len, shapes))) > 1 or any(list(sizes) != sorted(sizes) for sizes in zip(*shapes, strict=True)):
            raise Error(f"an Input needs min_shape <= opt_shape <= max_shape on every axis, but has {ranges}")
        self.shape: tuple[int, ...] | dict[str, tuple[int, ...]] = ranges if shape is None else tuple(shape)
        self.dtype, self.name, self.format = dtype, name, format

    def example_tensor(self, optimization_profile_field: str | None = None) -> torch.Tensor:
        """Random floats, or else ones, which are valid as token ids and as a mask."""
        import torch

        shape = self.shape[optimization_profile_field or "opt_shape"] if isinstance(self.shape, dict) else self.shape
        dtype = self.dtype or torch.float32
        if not dtype.is_floating_point:
            return torch.ones(shape, dtype=dtype)
        return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(dtype)

    def __repr__(self) -> str:
        return f"lowbeam.Input({self.shape}, dtype={self.dtype})"
