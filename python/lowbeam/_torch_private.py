"""With the other `_torch_*` modules, every use of PyTorch's private API, so a new release can break nothing else."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_tensor
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

# Symbolic sizes


def size_names(program: ExportedProgram) -> dict[str, str]:
    """The name of the `Dim` behind each symbol. Only a program that was exported in this process knows them."""
    examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes: Iterator[Any] = (size for example in examples if isinstance(example, torch.Tensor) for size in example.shape)
    shape_env = next((_shape_env_of(size) for size in sizes if isinstance(size, torch.SymInt)), None)
    given = getattr(shape_env, "source_name_to_debug_name", {})
    names = {}
    for symbol, sources in getattr(shape_env, "var_to_sources", {}).items():
        for source in sources:
            source_name = source.name() if callable(source.name) else source.name
            if (name := given.get(source_name, source_name)).isidentifier():
                names[str(symbol)] = name
    return names


def _shape_env_of(value: Any) -> Any:
    return value.node.shape_env


def expression_of(size: Any) -> Any:
    """The sympy expression of a symbolic number. Symbols whose range has shrunk to one value are substituted."""
    expression, ranges = size.node.expr, _shape_env_of(size).var_to_range
    fixed = {s: ranges[s].lower for s in expression.free_symbols if s in ranges and ranges[s].is_singleton()}
    return expression.xreplace(fixed)


def example_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """The sizes of a traced tensor in the example, read without a guard. One that depends on data counts as 2."""
    return tuple(size if isinstance(size, int) else int(size.node.hint or 2) for size in tensor.shape)


def dim_hint(dim: Any) -> str | None:
    """Returns "AUTO", "DYNAMIC" or "STATIC" for those members of `Dim`, and None for anything else."""
    return str(dim.type.name) if type(dim).__name__ == "_DimHint" else None


def dim_derivation(dim: Any) -> tuple[Any, Callable[[int], int]] | None:
    """For a derived `Dim` such as `2 * half`, returns the root `half` and the function that is applied to it."""
    return (dim.root, dim.fn) if hasattr(dim, "root") else None


@contextlib.contextmanager
def observing_sizes(
    size: torch.SymInt, on_branch: Callable[[Any, FrameType], bool], on_specialization: Callable[[Any], None]
) -> Iterator[None]:
    """Reports each condition on sizes that Python code tests, and each symbol that becomes a constant.

    If `on_branch` returns True, the test gets the example's answer, and PyTorch records no guard for it.
    """
    shape_env = _shape_env_of(size)
    evaluate, replace = shape_env.evaluate_sym_node, shape_env._set_replacement

    def observed_evaluate(node: Any, *args: Any, **kwargs: Any) -> Any:
        frame: Any = sys._getframe()
        for _ in range(7):
            if (frame := frame.f_back).f_code.co_name == "__bool__":
                if on_branch(torch.SymBool(node), frame.f_back):
                    return bool(node.hint)
                break
        return evaluate(node, *args, **kwargs)

    def observed_replace(symbol: Any, replacement: Any, *args: Any, **kwargs: Any) -> None:
        if replacement.is_number:
            on_specialization(symbol)
        replace(symbol, replacement, *args, **kwargs)

    shape_env.evaluate_sym_node, shape_env._set_replacement = observed_evaluate, observed_replace
    try:
        yield
    finally:
        del shape_env.evaluate_sym_node, shape_env._set_replacement


def new_fact(condition: torch.SymBool) -> Any:
    """The condition or its opposite, whichever holds in the example. None if it is unknown, or follows from ranges."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    node = condition.node
    if node.hint is None or statically_known_true(condition if node.hint else torch.sym_not(condition)):
        return None
    return node.expr if node.hint else ~node.expr


def as_guard(fact: Any, sources: dict[Any, str]) -> str:
    """Python code for a sympy condition. `sources` has the code for each symbol."""
    from torch.utils._sympy.printers import PythonPrinter

    names = {str(symbol): source for symbol, source in sources.items()}
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), PythonPrinter().doprint(fact))


def deciding(value: torch.SymFloat, decide: Callable[[Any], Any]) -> contextlib.AbstractContextManager[Any]:
    """Asks `decide` first whenever the trace evaluates an expression. If it returns None, PyTorch decides."""
    shape_env = _shape_env_of(value)
    evaluate = shape_env.evaluate_sym_node

    def decided(node: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = decide(node.expr)
        return evaluate(node, *args, **kwargs) if outcome is None else outcome

    return mock.patch.object(shape_env, "evaluate_sym_node", decided)


def traced_values(size: torch.SymInt) -> dict[Any, Any]:
    """The value that each symbol of the trace has in the example."""
    shape_env = _shape_env_of(size)
    return dict(shape_env.backed_var_to_val if hasattr(shape_env, "backed_var_to_val") else shape_env.var_to_val)


def traced_guards(size: torch.SymInt) -> list[Any]:
    """The conditions on the inputs' sizes that the trace has recorded."""
    shape_env = _shape_env_of(size)
    return [
        shape_env.replace(guard.expr)
        for guard in (*shape_env.guards, *shape_env.deferred_runtime_asserts.get(None, ()))
    ]


def require_equal(a: torch.SymInt, b: torch.SymInt) -> None:
    torch._check(a == b)


def axes_by_stride(example: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost, at the example's sizes."""
    strides: list[Any] = list(example.stride())
    hints = [stride if isinstance(stride, int) else stride.node.hint or sys.maxsize for stride in strides]
    return sorted(range(example.dim()), key=lambda axis: -hints[axis])


# Operators


def writes(target: Any) -> bool:
    return hasattr(target, "overloadpacket") and bool(target._schema.is_mutable)


def is_view(target: Any) -> bool:
    return any(result.alias_info for result in target._schema.returns)


def overload_for(function: Any, args: Any, kwargs: Any) -> Any:
    """Resolves a call of an overload packet to its overload. Returns any other function unchanged."""
    if not isinstance(function, torch._ops.OpOverloadPacket):
        return function
    return getattr(function, torch._C._jit_resolve_packet(function._qualified_op_name, *args, **kwargs))


def overload_of_custom_op(op: Any) -> Any:
    return getattr(op, "_opoverload", op)


def decompositions_of(targets: set[Any]) -> dict[Any, Callable[..., Any]]:
    """PyTorch's decomposition for each of these operators that has one."""
    from torch._decomp import decomposition_table

    tables = (torch.export.default_decompositions(), decomposition_table)
    return {target: table[target] for table in reversed(tables) for target in targets if target in table}


@contextlib.contextmanager
def shape_rule(operators: list[Any], rule: Callable[..., Any]) -> Iterator[None]:
    """Makes `rule` infer the shapes of these composite operators, which tracing would do by running their bodies."""
    from torch._decomp import decomposition_table
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    def kernel(definition: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: (rule if is_fake(args[0]) and get_proxy_mode() is None else definition)(*args)

    key = torch._C.DispatchKey.CompositeImplicitAutograd
    entries: list[tuple[Any, Any]] = [
        entry for op in operators for entry in ((op.py_kernels, key), (decomposition_table, op))
    ]
    definitions = [(table, entry, table[entry]) for table, entry in entries if entry in table]
    try:
        for table, entry, definition in definitions:
            table[entry] = kernel(definition)
        for op in operators:
            op._dispatch_cache.clear()
        yield
    finally:
        for table, entry, definition in definitions:
            table[entry] = definition
        for op in operators:
            op._dispatch_cache.clear()


def native_functions() -> Any:
    """The module in which torch's Python functions look up their operators."""
    return torch._VF


def assume(*conditions: Any) -> None:
    """Tells tracing that these hold of sizes that depend on data. The program checks them."""
    for condition in conditions:
        torch._check(condition)


def context_of_fake_kernels() -> Any:
    """The class through which a custom operator's fake kernel makes a data-dependent size."""
    return torch._library.fake_impl.FakeImplCtx


def operator_of(context: Any) -> str:
    return str(context._op)


def without_effect_tokens(program: ExportedProgram) -> ExportedProgram:
    from torch.export._remove_effect_tokens_pass import _remove_effect_tokens

    return _remove_effect_tokens(program) if program.graph_signature.input_tokens else program


def vmap_exit() -> tuple[Any, str]:
    """The owner and the name of the function that moves a result out of `vmap`."""
    from torch._functorch import predispatch

    return predispatch, "_remove_batch_dim_impl"


def call_untraced(function: Callable[..., Any], *args: Any) -> Any:
    """The operators that it calls add no nodes to the graph that is being exported."""
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

    with disable_proxy_modes_tracing():
        return function(*args)


def is_vmap_marker(target: Any) -> bool:
    """Whether a node's target opens or closes a `vmap` region, or moves a tensor in or out of one."""
    return getattr(target, "__module__", None) == "torch._functorch.predispatch"


# Process-wide effects of tracing


def tracing_lock() -> Any:
    """Dynamo's reentrant compile lock. `torch.export` takes it too, since it uses Dynamo for branches and loops."""
    from torch._dynamo.convert_frame import compile_lock

    return compile_lock


def is_tracing_on_this_thread() -> bool:
    """`torch.compiler.is_compiling()` is true on every thread while one of them exports."""
    if not torch.compiler.is_compiling():
        return False
    return torch.compiler.is_dynamo_compiling() or torch._guards.TracingContext.try_get() is not None


def has_active_modes() -> bool:
    return torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack() > 0


def untraced_module_methods() -> dict[str, Callable[..., Any]]:
    """The original versions of the `nn.Module` methods that a trace replaces."""
    from torch.fx import _symbolic_trace

    return {"__call__": _symbolic_trace._orig_module_call, "__getattr__": _symbolic_trace._orig_module_getattr}


@contextlib.contextmanager
def wrapping_module_methods(wrap: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> Iterator[None]:
    """Wraps the methods that a trace replaces, and also their replacements, so that they are never unwrapped."""
    from torch.fx._symbolic_trace import _Patcher

    patch_method = _Patcher.patch_method

    def patch_wrapped(patcher: Any, cls: type, name: str, method: Any, *args: Any, **kwargs: Any) -> None:
        patch_method(patcher, cls, name, wrap(name, method) if cls is torch.nn.Module else method, *args, **kwargs)

    wrapped: Any = {name: wrap(name, getattr(torch.nn.Module, name)) for name in untraced_module_methods()}
    with mock.patch.multiple(torch.nn.Module, **wrapped), mock.patch.object(_Patcher, "patch_method", patch_wrapped):
        yield


def real_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Copies a real tensor during a trace, without the trace recording it."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        return tensor.clone()


def without_restoring_attributes() -> contextlib.AbstractContextManager[Any]:
    """Stops `torch.export` from resetting a module's lists and dicts, which would lose other threads' changes."""
    from torch.export import _trace

    return mock.patch.object(_trace, "_detect_attribute_assignment", contextlib.nullcontext)


def without_buffer_hooks() -> contextlib.AbstractContextManager[Any]:
    """Disables the hook by which `torch.export` turns buffer assignments into writes, in the outermost module only."""
    return mock.patch.dict(torch.nn.modules.module._global_buffer_registration_hooks, clear=True)


@contextlib.contextmanager
def global_hooks_for_models_only() -> Iterator[None]:
    """Keeps global forward hooks from running on the wrappers and graph modules that tracing creates."""
    module_base = torch.nn.modules.module

    def for_models(hook: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(hook)
        def filtered(module: torch.nn.Module, *args: Any) -> Any:
            is_internal = type(module).__module__.startswith(("lowbeam.", "torch._", "torch.export", "torch.fx"))
            return None if is_internal else hook(module, *args)

        return filtered

    tables = (module_base._global_forward_pre_hooks, module_base._global_forward_hooks)
    hooks = [(table, key, hook) for table in tables for key, hook in table.items()]
    for table, key, hook in hooks:
        table[key] = for_models(hook)
    try:
        yield
    finally:
        for table, key, hook in hooks:
            if key in table:
                table[key] = hook


def is_dynamo_guard_namespace(namespace: dict[str, Any]) -> bool:
    """Dynamo evaluates its guards in a namespace without a module name, where `G` is the compiled code's globals."""
    return "__name__" not in namespace and "G" in namespace


def is_control_flow(module_name: object) -> bool:
    """Whether this Python module implements `cond` or the like, whose branches Dynamo reads without running them."""
    is_registry = module_name == "torch._higher_order_ops.user_kernel_hop"  # tracing consults it at every operator
    return str(module_name).startswith("torch._higher_order_ops") and not is_registry


# Dynamo's graphs


def make_dynamo_guard_hooks() -> None:
    """By default Dynamo keeps running a module's old graph after a hook has been added."""
    torch._dynamo.config.skip_nnmodule_hook_guards = False


def use_plain_module_paths(graph: torch.fx.Graph) -> None:
    """Dynamo names a module by an expression, such as `L['self'].layers[0]`. This makes that the path `layers.0`.

    A module that is reached from another variable, such as a global, counts as part of the module that calls it.
    """

    def root_and_path(expression: str) -> tuple[str, str]:
        expression = expression.replace("getattr(", "")
        rest = re.sub(r"^[LG](\[[^]]*\])+", "", expression)
        path = re.sub(r"(?:\._modules)?\['?([^]']*)'?\]|, '([^']*)'\)", r".\1\2", rest)
        return expression.removesuffix(rest), path.lstrip(".")

    for node in graph.nodes:
        stack = node.meta.get("nn_module_stack") or {}
        entries = [(key, *root_and_path(expression), cls) for key, (expression, cls) in stack.items()]
        if entries:
            node.meta["nn_module_stack"] = {
                key: (path, cls) for key, root, path, cls in entries if root == entries[0][1]
            }


def dynamo_example(node: torch.fx.Node) -> Any:
    return node.meta.get("example_value")


def is_dynamo_buffer(placeholder: torch.fx.Node) -> bool:
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    return source is not None and "._buffers[" in (source.name() if callable(source.name) else source.name)


def with_public_autocast(target: Any) -> Any:
    """Maps Dynamo's autocast markers to `torch.autocast`. A second trace would record them without applying them."""
    modes = torch.amp.autocast_mode
    if target is modes._enter_autocast:
        return lambda *settings: torch.autocast(*settings).__enter__()
    return (lambda region: region.__exit__(None, None, None)) if target is modes._exit_autocast else target


def grad_mode_left_by(graph: torch.fx.Graph) -> bool | None:
    switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    return bool(switches[-1].args[0]) if switches else None


# Nested values


def leaves_of(value: Any) -> list[Any]:
    return pytree.tree_leaves(value)


def with_leaves(value: Any, leaves: list[Any]) -> Any:
    return pytree.tree_unflatten(leaves, pytree.tree_structure(value))


def children_of(value: Any) -> dict[Any, Any] | None:
    """The children of a pytree node by key, index or field name. Returns None for a leaf."""
    if pytree.tree_is_leaf(value):
        return None
    children, _ = pytree.tree_flatten_with_path(value, is_leaf=lambda child: child is not value)
    return {getattr(key, "key", getattr(key, "idx", getattr(key, "name", key))): child for (key,), child in children}


def map_children(value: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuilds a pytree node with `change` applied to each child. Returns None for a leaf."""
    if (node := pytree.SUPPORTED_NODES.get(pytree._get_node_type(value))) is None:
        return None
    children, context = node.flatten_fn(value)
    return node.unflatten_fn([change(child) for child in children], context)


def registered_class(name: str) -> type | None:
    """The class that some imported module has registered under this name. Nothing is imported to find it."""
    if name.startswith("torch.return_types."):
        return next((cls for cls in torch.return_types.all_return_types if name.endswith(f".{cls.__name__}")), None)
    return pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)


def flatten_node(value: object) -> tuple[list[Any], Any]:
    """The children and the context of an instance of a registered class."""
    return pytree.SUPPORTED_NODES[type(value)].flatten_fn(value)


def unflatten_node(cls: type, children: list[Any], context: Any) -> Any:
    return pytree.SUPPORTED_NODES[cls].unflatten_fn(children, context)


def shapes_for(arguments: dict[str, Any], specs: list[Any]) -> Any:
    """Nests one spec for each leaf into the `dynamic_shapes` that `torch.export` takes."""
    from torch.export.dynamic_shapes import _tree_map_with_path

    remaining = iter(specs)
    return _tree_map_with_path(lambda _path, _leaf: next(remaining), arguments)


def set_signature(graph: torch.fx.Graph, arguments: dict[str, Any], result: Any) -> None:
    """Makes the graph take and return values nested like these, whose leaves are its placeholders and outputs."""
    from torch.fx.graph import _PyTreeCodeGen, _PyTreeInfo

    call = pytree.tree_structure((tuple(arguments.values()), {}))
    graph.set_codegen(_PyTreeCodeGen(_PyTreeInfo(list(arguments), call, pytree.tree_structure(result))))


# Tensors, modules and the library


def _unbatched(tensor: torch.Tensor) -> torch.Tensor:
    while torch._C._functorch.is_batchedtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def has_data(value: object) -> bool:
    """Whether it is a tensor with elements of its own: not a meta or fake one, nor a subclass that wraps others."""
    return (
        isinstance(value, torch.Tensor)
        and not torch._C._dispatch_keys(_unbatched(value)).has(torch._C.DispatchKey.Python)
        and not value.is_meta
    )


def memory_of(tensor: torch.Tensor) -> int:
    """Identifies the tensor's storage, even if the tensor is fake, or is one element inside `vmap`."""
    tensor = _unbatched(tensor)
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def is_view_of_another(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def is_fake(value: object) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) or fake_tensor.is_fake(value)


def _address_from_storage(tensor: torch.Tensor) -> int:
    start = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return int(start + tensor.storage_offset() * tensor.element_size())


address_of: Callable[[torch.Tensor], int] = getattr(torch.Tensor, "const_data_ptr", _address_from_storage)
"""The address of a tensor's data. Unlike `data_ptr`, reading it does not count as a write."""

is_copy_on_write: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor


def mark_copy_on_write(tensor: torch.Tensor) -> bool:
    """Marks the storage as copy-on-write. PyTorch clears the mark when anything asks for a writable pointer.

    The lazy clone is dropped at once, so a later write copies nothing.

    Returns False, and marks nothing, if something may already have a writable pointer: NumPy, a DLPack consumer,
    another process, or whatever allocated the memory.
    """
    storage = tensor.untyped_storage()
    # The storage's two owners are the tensor and the Python object here.
    is_shared = torch._C._storage_Use_Count(storage._cdata) > 2 or tensor._use_count() > 1
    if is_shared or not storage.resizable():
        return False
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    storage.resize_ = functools.partial(_resize_without_mark, weakref.ref(storage))  # type: ignore[method-assign]
    return is_copy_on_write(tensor)


def _resize_without_mark(reference: Any, size: int) -> Any:
    """Offloading resizes a storage to zero and back, which fails an assertion in PyTorch unless the mark is cleared."""
    reference().data_ptr()
    return torch.UntypedStorage.resize_(reference(), size)


def registries_of(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """The module's own dicts of parameters and of buffers, not copies."""
    return module._parameters, module._buffers


def hooks_of(module: torch.nn.Module) -> list[Any]:
    """The global and per-module hooks that a call runs around `forward`."""
    module_base = torch.nn.modules.module
    tables = (
        module_base._global_forward_pre_hooks,
        module._forward_pre_hooks,
        module._forward_hooks,
        module_base._global_forward_hooks,
    )
    return [hook for table in tables for hook in table.values()]


def call_with_hooks(module: torch.nn.Module) -> Callable[..., Any]:
    """The method behind `nn.Module.__call__`, which runs the hooks and `forward` and ignores any override."""
    return module._call_impl


def set_call_override(descriptor: Any) -> None:
    """Sets the attribute that `nn.Module.__call__` reads from each module, and calls instead if it is not None."""
    torch.nn.Module._compiled_call_impl = descriptor


def library_path() -> str:
    """The path of a shared library that links PyTorch's OpenMP runtime."""
    return str(torch._C.__file__)
