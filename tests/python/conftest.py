import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import lowbeam
import pytest
import torch
from support import gpu, language_models

# Importing openvino would otherwise report to Intel's analytics.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test exports its own graphs. All share the simulator's kernels, which take long to compile."""
    (folder := tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4().hex}").mkdir()
    if shared := os.environ.get("LOWBEAM_CACHE"):
        Path(shared, "kernels").mkdir(0o700, parents=True, exist_ok=True)
        (folder / "kernels").symlink_to(Path(shared, "kernels"))
    monkeypatch.setenv("LOWBEAM_CACHE", str(folder))
    return folder


class Command:
    """The native command. `make test-full` points LOWBEAM_COMMAND at one built with sanitizers."""

    path = os.environ.get("LOWBEAM_COMMAND", str(Path(sys.executable).with_name("lowbeam")))

    def __init__(self):
        # Nothing is on the PATH, so it cannot be leaning on a compiler or on Python.
        self.environment = {
            "PATH": "",
            "ASAN_OPTIONS": "exitcode=99:allocator_may_return_null=1",
            "UBSAN_OPTIONS": "exitcode=99",
        }
        places = ("HOME", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "XDG_CACHE_HOME")
        self.environment |= {name: os.environ[name] for name in places if name in os.environ}

    def run(self, *arguments, caps=None, **options):
        """`caps` are resource limits, by the names that `prlimit` has for them."""
        capped = [shutil.which("prlimit"), *(f"--{name}={most}" for name, most in caps.items())] if caps else []
        command = [*capped, self.path, *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=self.environment, timeout=300, **options
        )

    def output(self, *arguments):
        done = self.run(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def refusal(self, *arguments, **options):
        """The one line that it refuses with."""
        done = self.run(*arguments, **options)
        assert done.returncode == 1, done.stderr
        (line,) = done.stderr.splitlines()
        return line


@pytest.fixture
def command():
    return Command()


@pytest.fixture
def some_gpu(caplog):
    """A real or a simulated GPU, on which nothing may fall back."""
    gpu.require()
    yield
    assert [record.message for record in caplog.get_records("call") if "falls back" in record.message] == []


@pytest.fixture(scope="session")
def chat_model():
    return language_models.chat_model()


@pytest.fixture(scope="session")
def tokenizer():
    return language_models.byte_tokenizer()


@pytest.fixture(scope="session")
def generator(chat_model, tokenizer):
    return lowbeam.compile_generator(chat_model, tokenizer)


@pytest.fixture(scope="session")
def chat_file(generator, tmp_path_factory):
    generator.save(path := tmp_path_factory.mktemp("generator") / "chat.lbe")
    return path


@pytest.fixture(scope="session")
def embedding_model():
    from support import embedders

    return embedders.tiny()


@pytest.fixture(scope="session")
def embedder(embedding_model):
    return lowbeam.compile_embedder(embedding_model)


@pytest.fixture(scope="session")
def embedder_file(embedder, tmp_path_factory):
    embedder.save(path := tmp_path_factory.mktemp("embedder") / "e.lbe")
    return path
