"""The seed corpus of each fuzzer: parts of the files in tests/data, and of the programs that the operator tests export.

Programs and graphs are cut into one piece for each output, since small inputs run faster and mutate better.
"""

import functools
import io
import json
import pickle
import re
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

TESTS = Path(__file__).parent.parent
DATA = TESTS / "data"
sys.path += [str(TESTS / "python"), str(TESTS / "python/operators")]


def entries(archive, ending):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return [opened.read(name) for name in opened.namelist() if name.endswith(ending)]


def files(ending):
    return [path.read_bytes() for path in sorted(DATA.glob(f"*/*{ending}"))]


def written(write, *arguments, **options):
    buffer = io.BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


def header_of(safetensors):
    return json.loads(safetensors[8 : 8 + struct.unpack_from("<Q", safetensors)[0]])


def npy():
    for archive in files(".inputs.npz"):
        yield archive
        yield from entries(archive, ".npy")
        yield written(np.savez_compressed, **np.load(io.BytesIO(archive)))
    for dtype in ("?", "u1", ">i2", "<i8", "<f2", ">f4", "<c8", ">c16"):
        yield written(np.save, np.arange(6).astype(dtype).reshape(3, 2).T)


def safetensors():
    from safetensors.numpy import save

    yield files(".lbe")[0]
    for archive in files(".inputs.npz"):
        yield save(dict(np.load(io.BytesIO(archive))), {"format": "pt"})
    yield save({dtype: np.ones((2, 1), dtype) for dtype in ("bool", "int8", "float16", "float64", "complex64")})


def pickles():
    for archive in (inner for program in files(".pt2") for inner in entries(program, ".pt") if inner):
        yield archive
        yield from entries(archive, "data.pkl")
    shared = [1, 300, -70000, 2**40, 0.5, None, True]
    for protocol in (2, 4):
        yield pickle.dumps({"a": shared, "b": (shared, shared), "c": set, "d": {}}, protocol)


@functools.cache
def exported():
    """The programs of the operator tests, as .pt2 files."""
    import test_operators as table
    import torch
    from support.archives import as_bytes
    from support.small_models import Function

    def control(x):
        x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        _, y = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x))
        return x, y, x[x > 0], x.nonzero()

    def saved(function, *examples, **options):
        module = Function(lambda *inputs: torch.utils._pytree.tree_leaves(function(*inputs)))
        program = torch.export.export(module, examples, prefer_deferred_runtime_asserts_over_guards=True, **options)
        return as_bytes(torch.export.save, program)

    rows = [*table.ON_ANY_NUMBERS.values(), *table.ON_FLOATS.values(), table.spectra]
    x, y, sizes = torch.randn(3, 4, 6), torch.randn(3, 4, 6), {0: torch.export.Dim("n", min=1, max=9)}
    with torch.no_grad():
        return [saved(control, x[0, 0]), *(saved(row, x, y, dynamic_shapes={"args": (sizes, sizes)}) for row in rows)]


def sampled():
    """A few of PyTorch's own samples for each operator, as .pt2 files."""
    import test_operator_database as database
    import torch
    from support.archives import as_bytes
    from support.small_models import Function
    from torch.testing._internal.common_methods_invocations import op_db

    for info in filter(database.is_supported, op_db):
        function, tensors = database.with_samples(info)
        with torch.no_grad():
            yield as_bytes(torch.export.save, torch.export.export(Function(function), tuple(tensors)))


def texts_of_programs(archives):
    return [text for archive in archives for text in entries(archive, ("model.json", "exported_program.json"))]


def names_in(part):
    return set(re.findall(r'"(?:as_)?name": "(\w+)"', json.dumps(part)))


def piece_of_program(program, index):
    """The program cut down to one output, without the fields that lowbeam does not read."""
    module = program["graph_module"]
    graph, signature, call = module["graph"], module["signature"], module["module_call_graph"][0]["signature"]
    needed, nodes = names_in(graph["outputs"][index]), []
    for node in reversed(graph["nodes"]):
        if names_in(node["outputs"]) & needed or re.match(r"torch.ops.aten.\w+_\.", node["target"]):
            needed |= names_in(node)
            nodes.insert(0, node)
    is_static = not program["range_constraints"]  # else guards may name any input
    inputs = [i for i, argument in enumerate(graph["inputs"]) if names_in(argument) & needed or not is_static]
    needed |= names_in([graph["inputs"][i] for i in inputs])
    tables = {
        table: {name: record for name, record in graph[table].items() if name in needed}
        for table in ("tensor_values", "sym_int_values", "sym_bool_values")
    }
    module = {
        "graph": {
            "inputs": [graph["inputs"][i] for i in inputs],
            "outputs": [graph["outputs"][index]],
            "nodes": nodes,
            **tables,
        },
        "signature": {
            "input_specs": [signature["input_specs"][i] for i in inputs],
            "output_specs": [signature["output_specs"][index]],
        },
        "module_call_graph": [{"signature": call | {"in_spec": "" if is_static else call["in_spec"], "out_spec": ""}}],
    }
    unread = {"metadata", "kind", "requires_grad", "layout", "device", "is_hop_single_tensor_return", "verifiers"}
    text = json.dumps(program | {"graph_module": module})
    trimmed = json.loads(text, object_hook=lambda record: {k: v for k, v in record.items() if k not in unread})
    return json.dumps(trimmed, separators=(",", ":"))


def programs():
    for text in texts_of_programs([*files(".pt2"), *exported(), *sampled()]):
        program = json.loads(text)
        yield from (piece_of_program(program, i) for i in range(len(program["graph_module"]["graph"]["outputs"])))


def pieces_of_graph(text):
    *lines, last = re.sub(r" from\(.*", "", text).splitlines()
    for output in re.findall(r"%\d+", last):
        needed, kept = {output}, []
        for line in reversed(lines):
            if not line.startswith("%") or line.split(":")[0] in needed or re.search("= (input|bind_size)", line):
                needed.update(re.findall(r"%\d+", line))
                kept.insert(0, line)
        yield "\n".join([*kept, f"return({output})"])


def graph_texts():
    from conftest import Command

    texts = [header_of(engine)["__metadata__"]["lowbeam.graph"] for engine in files(".lbe")]
    yield texts[0]
    with tempfile.TemporaryDirectory() as folder:
        for archive in exported():
            Path(folder, "m.pt2").write_bytes(archive)
            texts.append(Command().output("inspect", "--ir", Path(folder, "m.pt2")))
    for text in texts:
        yield from pieces_of_graph(text)


def sizes():
    for text in texts_of_programs(files(".pt2")):
        yield from re.findall(r'"expr_str": "(.*?)"', text.decode())
    source = (TESTS / "cpp/sym_test.cpp").read_text()
    yield from re.findall(r'"([^"\n]*[-+*/%<=][^"\n]*)"', source)
    functions = re.findall(r'(?:\{|== )"([A-Z]\w+)"', (TESTS.parent / "src/aten/srepr.cpp").read_text())
    for function in functions:
        yield f"{function}(Symbol('a', positive=True), Integer(3))"
        yield f"{function}(Symbol('b'), Add(Symbol('c'), 1), Abs(Symbol('d')))"


def guards():
    recorded = [json.loads(text) for text in texts_of_programs(files(".pt2"))]
    spec = recorded[0]["graph_module"]["module_call_graph"][0]["signature"]["in_spec"]
    leaf = {"type": None, "context": None, "children_spec": []}
    nested = {"type": "builtins.dict", "context": '["y", "count"]', "children_spec": [leaf, leaf]}
    spec_with_keywords = json.dumps([1, {"children_spec": [{"children_spec": [leaf]}, nested]}])
    for guard in (
        *(guard for program in recorded for guard in program.get("guards_code", [])),
        "L['x'].size()[1] % 2 == 1 and not L['flat_args'][0].size()[0] != L['x'].size()[0]",
        "2 <= math.floor(L['x'].size()[1] / 1.5) < 9223372036854775807 or L['x'].stride()[0] == 1",
        "max(1, L['y'].size()[1] // L['count']) ** 2 >= torch.sym_min(abs(-L['kwargs'].count), 4)",
    ):
        yield from (f"{guard}\n{spec}", f"{guard}\n{spec_with_keywords}")


SEEDS = {
    "graph_text": graph_texts,
    "guard": guards,
    "npy": npy,
    "pickle": pickles,
    "program": programs,
    "safetensors": safetensors,
    "size": sizes,
}
