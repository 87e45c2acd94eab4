"""The part of the `lowbeam` command that needs Python's libraries. The native program has parsed the flags."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowbeam._embedding.api import compile_embedder
from lowbeam._extras import needing
from lowbeam._generation.api import compile_generator, load_generator
from lowbeam._generation.generator import Generator
from lowbeam._generation.prompts import Prompt
from lowbeam._generation.settings import FOR_SAMPLING, HELP
from lowbeam._native import Error, OptionType
from lowbeam._options import OPTIONS


class _Arguments:
    """From words of the form NAME=VALUE. A name may come several times."""

    def __init__(self, words: list[str]) -> None:
        self.all: dict[str, list[str]] = {}
        for name, _, value in (word.partition("=") for word in words):
            self.all.setdefault(name, []).append(value)
        self.last = {name: values[-1] for name, values in self.all.items()}

    def compile_options(self) -> dict[str, Any]:
        def value_of(name: str) -> Any:
            if OPTIONS[name].type == OptionType.SIZES:
                return {size: int(value) for size, _, value in (each.rpartition("=") for each in self.all[name])}
            if OPTIONS[name].type in (OptionType.PATHS, OptionType.NAMES):
                return list(map(Path, self.all[name])) if OPTIONS[name].type == OptionType.PATHS else self.all[name]
            convert = {OptionType.FLAG: bool, OptionType.INTEGER: int}.get(OPTIONS[name].type, str)
            return convert(self.last[name])

        return {name: value_of(name) for name in self.all if name in OPTIONS}

    def generation_options(self) -> dict[str, Any]:
        options = {name: json.loads(value) for name, value in self.last.items() if name in HELP}
        options |= {name.replace("-", "_"): None for name in self.all.get("without", ())}
        if any(options.get(name) is not None for name in (*FOR_SAMPLING, "seed")):
            options.setdefault("do_sample", True)
        return options | ({"stop_strings": self.all["stop"]} if "stop" in self.all else {})


def main(words: list[str]) -> int:
    try:
        {"compile": _compile, "generate": _generate, "serve": _serve}[words[0]](_Arguments(words[1:]))
    except Error as error:
        print(f"lowbeam: {error}", file=sys.stderr)
        return 1
    except (OSError, UnicodeError) as error:
        print(f"lowbeam: cannot read the input or write the answer: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _compiled(arguments: _Arguments, options: dict[str, Any]) -> Generator:
    given = arguments.last
    trusts = "trust_remote_code" in given
    return compile_generator(given["model"], given.get("tokenizer"), trust_remote_code=trusts, **options)


def _compile(arguments: _Arguments) -> None:
    output = arguments.last["output"]
    if not output.lower().endswith(".lbe"):
        raise Error(f"{arguments.last['model']!r} is no file, and a pretrained model can only become a .lbe file")
    if not os.access(os.path.dirname(output) or ".", os.W_OK):  # compiling takes a while
        raise Error(f"cannot write {output!r}, as its folder is missing or read-only")
    options = arguments.compile_options()
    options |= {"target": None} if options.get("target") == "lbe" else {}
    with needing("compiling a model by its name needs torch and transformers; pip install them"):
        from lowbeam._hub import is_embedder

    given = arguments.last
    if not is_embedder(given["model"]):
        _compiled(arguments, options).save(output)
    elif "tokenizer" in given:
        raise Error(f"{given['model']!r} is an embedder, which takes no --tokenizer")
    else:
        compile_embedder(given["model"], trust_remote_code="trust_remote_code" in given, **options).save(output)


def _serve(arguments: _Arguments) -> None:
    from lowbeam import serve

    given, paths = arguments.last, dict[str, str]()
    for path in arguments.all["models"]:
        if not os.path.isfile(path):
            raise Error(f"{path!r} is no file; for a model's name or folder, run lowbeam compile first")
        if (name := Path(path).stem) in paths:
            raise Error(f"{paths[name]!r} and {path!r} would both be named {name!r}; rename one")
        paths[name] = path
    models = {name: serve.load(path, **arguments.compile_options()) for name, path in paths.items()}
    limits = {name: int(value) for name, value in given.items() if name.startswith("max_") and name not in OPTIONS}
    application = serve.app(models, api_key=given.get("api_key"), **limits)
    serve.run(application, given.get("host", "127.0.0.1"), int(given.get("port", 8000)))


def _generate(arguments: _Arguments) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as for `lowbeam generate ... | head`
    given, options = arguments.last, arguments.generation_options()
    if given["source"] == "file":
        generator = load_generator(given["model"], **arguments.compile_options())
    else:
        generator = _compiled(arguments, arguments.compile_options())
    if "system" in given and not generator.has_chat_template:
        raise Error("--system needs a chat template, and this model has none")
    chats = generator.has_chat_template and "raw" not in given
    history = [{"role": "system", "content": given["system"]}] if "system" in given else []
    is_interactive = "prompt" not in given and sys.stdin.isatty()
    for text in [given["prompt"]] if "prompt" in given else _lines():
        messages = [*history, {"role": "user", "content": text}]
        try:
            answer = _answer(generator, messages if chats else text, options, is_interactive)
        except Error as error:
            if not is_interactive:
                raise
            print(f"lowbeam: {error}", file=sys.stderr)
        else:
            history = [*messages, {"role": "assistant", "content": answer}]


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.rstrip("\r\n") for line in sys.stdin if line.strip())
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - importing it gives `input` editing and history
    print("Ctrl-C stops an answer, and Ctrl-D ends the chat.", file=sys.stderr)
    with contextlib.suppress(EOFError):
        yield from filter(str.strip, iter(lambda: input("> "), None))
    print()


def _answer(generator: Generator, prompt: Prompt, options: dict[str, Any], is_interactive: bool) -> str:
    """Prints the answer as it comes, and then its speed."""
    pieces, times = [], [time.perf_counter()]
    with (
        contextlib.suppress(*[KeyboardInterrupt] * is_interactive),
        contextlib.closing(generator.stream(prompt, **options)) as stream,
    ):
        for piece in stream:
            times.append(time.perf_counter())
            pieces.append(str(piece))
            print(piece, end="", flush=True)
    print(flush=True)
    if pieces:
        speed = f", then {(len(pieces) - 1) / (times[-1] - times[1]):.0f} a second" if len(pieces) > 1 else ""
        count = "1 token" if len(pieces) == 1 else f"{len(pieces)} tokens"
        print(f"[{count}: the first in {times[1] - times[0]:.2f} s{speed}]", file=sys.stderr)
    return "".join(pieces)
