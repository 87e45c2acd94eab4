"""The importer's list of operators, against PyTorch's schemas and against the manual."""

import ast
import runpy

import torch
from lowbeam import _native
from support import ROOT

aten = torch.ops.aten


def test_schemas_have_pytorchs_names_and_defaults():
    placement = {"device", "layout", "memory_format", "pin_memory", "non_blocking"}
    for target, text in _native.operator_schemas().items():
        namespace, name, *overload = target.split(".")
        if namespace != "aten":
            continue
        theirs = getattr(getattr(aten, name), overload[0])._schema
        parameters = ast.parse(f"def f{text[text.index('(') :].replace('from=', 'from_=')}: pass").body[0].args
        defaults = ["required"] * (len(parameters.args) - len(parameters.defaults))
        defaults += map(ast.literal_eval, parameters.defaults)
        assert [(p.arg.removesuffix("_"), default) for p, default in zip(parameters.args, defaults, strict=True)] == [
            (a.name, a.default_value if a.has_default_value() else "required")
            for a in theirs.arguments
            if a.name not in placement
        ], target
        if any(result.alias_info and not result.alias_info.is_write for result in theirs.returns):
            assert text.startswith("view "), target


def test_only_backward_operators_of_core_aten_are_missing():
    names = [schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("aten::")]
    overloads = [
        getattr(getattr(aten, s.name[6:]), s.overload_name or "default", None)
        for s in names
        if hasattr(aten, s.name[6:])
    ]
    core = {str(op).replace("resize_", "resize") for op in overloads if torch.Tag.core in getattr(op, "tags", ())}
    assert len(core) > 150
    assert all("_backward" in name or name.endswith("out") for name in core - _native.operator_schemas().keys())


def test_the_documented_list_is_current():
    tool = runpy.run_path(str(ROOT / "tools/list_operators.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/list_operators.py"
