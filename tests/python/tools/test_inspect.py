"""`inspect`, its page, and the trace."""

import json
import pickle
import subprocess
from html.parser import HTMLParser
from urllib.parse import urlencode

import lowbeam
import onnx
import pytest
import torch
from support import consumers
from support.small_models import Function
from torch import nn
from torch.export import Dim
from torch.utils.flop_counter import FlopCounterMode

ODD_NAMES = ["<script>", '"; //', "</script><img src=x onerror=alert(1)>", "a,b;c"]


class Stuck(nn.Module):
    def forward(self, x, flags, spare):
        for _ in range(3):
            x = torch.special.airy_ai(x)
        return torch.special.airy_ai(x).tanh(), torch.special.bessel_j1((flags ^ 3).float())


def test_every_obstacle_comes_at_once_with_counts_and_lines(command, tmp_path):
    program = torch.export.export(Stuck(), (torch.eye(3), torch.eye(2).int(), torch.ones(1)))
    report = lowbeam.inspect(program, target="tensorrt")
    found = {obstacle["operator"]: obstacle["count"] for obstacle in report.obstacles}
    assert found == {
        "aten.special_airy_ai.default": 4,
        "aten.special_bessel_j1.default": 1,
        "aten.__xor__.Scalar": 1,
    }
    assert not report.passed
    assert [(entry["name"], entry["unused"]) for entry in report.inputs] == [
        ("x", False),
        ("flags", False),
        ("spare", True),
    ]
    first = Stuck.forward.__code__.co_firstlineno
    assert f"test_inspect.py:{first + 2} (3 times)\n    test_inspect.py:{first + 3}\n" in str(report)

    torch.export.save(program, tmp_path / "m.pt2")
    done = command.run("inspect", tmp_path / "m.pt2", "--target", "tensorrt", "--json")
    assert (done.returncode, json.loads(done.stdout)["obstacles"]) == (1, report.obstacles)
    with pytest.raises(lowbeam.Error) as raised:
        lowbeam.compile(program)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_the_sizes_in_words():
    def function(x, y):
        torch._check(x.shape[1] % 2 == 0)
        return x[0], y[: x.shape[0]] + x[:, :1]

    sizes = (({0: Dim("length", max=512), 1: "height"}, {0: "rest"}),)
    report = lowbeam.inspect(Function(function), (torch.ones(3, 4), torch.ones(9, 1)), dynamic_shapes=sizes)
    assert [relation["condition"] for relation in report.relations] == ["rest >= length"]
    assert "  length: 1 to 512\n  height: 1 or more, even\n" in str(report)
    thirds = lowbeam.inspect(Function(lambda x: x.view(-1, 3)), (torch.ones(9),), dynamic_shapes={0: "n"})
    assert "a multiple of 3" in thirds.sizes[0]["words"]


@pytest.mark.parametrize("target", ["cpu", "onnx", "linalg"])
def test_costs_are_formulas_in_the_sizes(target):
    model = nn.Sequential(nn.Conv1d(4, 16, 3, padding=1), nn.ReLU(), Function(lambda x: x.mT), nn.Linear(16, 2))
    report = lowbeam.inspect(model, (torch.ones(2, 4, 9),), dynamic_shapes=({0: "batch", 2: "length"},), target=target)
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(5, 4, 31))
    sizes = {"batch": 5, "length": 31}
    assert report.passed
    assert eval(report.flops, sizes) == counter.get_total_flops()
    assert eval(report.peak_bytes, sizes) == 4 * 5 * 31 * (16 + 2)


@pytest.fixture
def odd(tmp_path):
    model = nn.Sequential()
    for name in ODD_NAMES:
        model.add_module(name, nn.Sequential(nn.Linear(8, 8), nn.GELU()))
    torch.export.save(torch.export.export(model, (torch.ones(2, 8),)), tmp_path / "m.pt2")
    return tmp_path / "m.pt2"


class Page(HTMLParser):
    """What headless Chromium makes of a file."""

    def __init__(self, path, **state):
        super().__init__()
        self.tags, self.texts, self._class = [], [], None
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={path}.profile"]
        address = f"{path.as_uri()}#{urlencode(state)}"
        self.feed(
            subprocess.run(
                ["chromium", *flags, "--dump-dom", address], capture_output=True, text=True, timeout=120
            ).stdout
        )

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._class = dict(attrs).get("class", tag)

    def handle_endtag(self, tag):
        self._class = "after " + tag

    def handle_data(self, data):
        self.texts.append((self._class, data))

    def of(self, kind):
        return [text for found, text in self.texts if found == kind]


def test_options_that_would_go_unheeded_are_refused(odd, command):
    for line in ("inspect --ir --json", "inspect --cuda --target onnx"):
        done = command.run(*line.split(), odd)
        assert (done.returncode, "excludes" in done.stderr) == (2, True)


def test_the_page_shows_odd_names_as_text(odd, command, tmp_path):
    command.output("inspect", odd, "--html", tmp_path / "m.html")
    page = Page(tmp_path / "m.html")
    assert page.of("name") == ["model", *ODD_NAMES]
    assert page.of("text") == ["input", *ODD_NAMES]
    assert (page.tags.count("script"), page.tags.count("img")) == (2, 0)


def test_the_page_shows_a_block_with_its_kernels_times_and_search(odd, command, tmp_path):
    command.output("bench", odd, "--seconds", 0, "--profile", "--html", tmp_path / "m.html")
    page = Page(tmp_path / "m.html", module='"; //', search="gelu <script>")
    assert page.of("name")[:5] == ["model", "<script>", '"; //', "0", "1"]
    assert (page.of("text"), page.of("type")) == (["gelu", "0", "1"], ["float32[2, 8]"] * 3)
    assert "matmul+add+gelu" in page.of("after span")
    assert all(" ms, " in note for note in page.of("faint") if note.endswith("%"))
    assert any(note.startswith('"; //.0 · ') for note in page.of("faint"))
    assert page.of("entry").count("gelu") == 1


def test_the_trace_nests_kernels_under_modules(odd, command, tmp_path):
    command.output("bench", odd, "--seconds", 0, "--trace", tmp_path / "trace.json")
    events, stack, paths = json.loads((tmp_path / "trace.json").read_text())["traceEvents"], [], []
    for event in events:
        if event["ph"] == "B":
            stack.append(event["name"])
            paths.append(tuple(stack))
        else:
            assert stack.pop() == event["name"]
    assert [path for path in paths if len(path) == 3] == [(name, f"{name}.0", "matmul+add+gelu") for name in ODD_NAMES]
    assert (stack, [event["ts"] for event in events]) == ([], sorted(event["ts"] for event in events))


def test_odd_names_stay_text_in_mlir_and_onnx(odd, tmp_path):
    consumers.onnx(odd, tmp_path)
    notes = {note.value for node in onnx.load(tmp_path / "m.onnx").graph.node for note in node.metadata_props}
    assert {f"{name}.0" for name in ODD_NAMES} <= notes
    lowbeam.export(odd, tmp_path / "m.mlir")
    text = subprocess.check_output([consumers.MLIR_OPT, "--mlir-print-debuginfo", tmp_path / "m.mlir"], text=True)
    for name in ODD_NAMES:
        assert '"aten.linear.default in {}.0"'.format(name.replace('"', "\\22")) in text
