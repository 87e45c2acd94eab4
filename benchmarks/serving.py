"""`lowbeam serve` under 32 clients: its throughput beside direct calls, and then a soak with bad clients mixed in.

The clients share the machine's cores with the server, so they speak bare HTTP. Every answer is checked.
"""

from __future__ import annotations

import argparse
import asyncio
import base64
import collections
import contextlib
import itertools
import json
import random
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lowbeam
import numpy as np
from embedding import sentences
from processes import COMMAND, memory_of

CLIENTS, NEW_TOKENS, SECONDS = 32, 32, 12


@dataclass
class Call:
    path: str
    body: bytes
    is_right: Callable[[bytes], bool]
    headers: str = ""

    def request(self, body: bytes) -> bytes:
        head = f"POST {self.path} HTTP/1.1\r\nHost: localhost\r\n{self.headers}Content-Length: {len(body)}\r\n\r\n"
        return head.encode() + body


@dataclass
class Workload:
    calls: list[Call]
    directly: Callable[[list[int]], Any]
    """Does the work of these calls as one batch."""


def chats(path: Path) -> Workload:
    generator = lowbeam.load_generator(path, no_prefix_reuse=True)
    prompts = [[{"role": "user", "content": text[:60]}] for text in sentences()[:64]]

    def directly(numbers: list[int]) -> Any:
        return generator.generate([prompts[i] for i in numbers], max_new_tokens=NEW_TOKENS, min_new_tokens=NEW_TOKENS)

    def call(messages: Any, expected: Any) -> Call:
        def is_right(body: bytes) -> bool:
            events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]
            return bool("".join(event["choices"][0]["delta"]["content"] for event in events) == expected.text)

        asked = {"model": "chat", "messages": messages, "max_tokens": NEW_TOKENS, "min_tokens": NEW_TOKENS}
        return Call("/v1/chat/completions", json.dumps(asked | {"stream": True}).encode(), is_right)

    return Workload(list(map(call, prompts, directly(list(range(len(prompts)))))), directly)


def embeddings(path: Path) -> Workload:
    embedder, texts = lowbeam.load_embedder(path), sentences()[:512]

    def call(text: str, expected: Any) -> Call:
        def is_right(body: bytes) -> bool:
            found = np.frombuffer(base64.b64decode(json.loads(body)["data"][0]["embedding"]), np.float32)
            return bool(np.abs(found - expected).max() < 1e-5)

        asked = {"model": "embed", "input": text, "encoding_format": "base64"}
        return Call("/v1/embeddings", json.dumps(asked).encode(), is_right)

    return Workload(
        list(map(call, texts, embedder.encode(texts))), lambda some: embedder.encode([texts[i] for i in some])
    )


def images(path: Path) -> Workload:
    engine, pixels = lowbeam.load(path), np.random.default_rng(0).standard_normal((64, 3, 224, 224), np.float32)
    tensor = {
        "name": "x",
        "shape": [1, 3, 224, 224],
        "datatype": "FP32",
        "parameters": {"binary_data_size": pixels[0].nbytes},
    }
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()

    def call(image: Any, expected: Any) -> Call:
        def is_right(body: bytes) -> bool:
            error = np.abs(np.frombuffer(body[-expected.nbytes :], np.float32) - expected).max()
            return bool(error < 1e-4 * np.abs(expected).max())

        length = f"Inference-Header-Content-Length: {len(header)}\r\n"
        return Call("/v2/models/resnet/infer", header + image.tobytes(), is_right, length)

    return Workload(list(map(call, pixels, engine(pixels))), lambda some: engine(pixels[some]))


async def response_from(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    if b"chunked" in head:  # each chunk is one event, so the lines that frame it do no harm
        return int(head[9:12]), await reader.readuntil(b"\r\n0\r\n\r\n")
    return int(head[9:12]), await reader.readexactly(int(head.partition(b"\ncontent-length:")[2].split()[0]))


async def client(port: int, calls: list[Call], end: float, bad_share: float, seed: int, counts: Any) -> None:
    chance = random.Random(seed)
    while time.perf_counter() < end:
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        with contextlib.closing(writer):
            while time.perf_counter() < end:
                call = chance.choice(calls)
                kind = chance.choice(["malformed", "dropped", "dropped"]) if chance.random() < bad_share else "good"
                request = call.request(
                    call.body[: chance.randrange(len(call.body))] if kind == "malformed" else call.body
                )
                counts[kind] += 1
                if kind == "dropped":
                    writer.write(request[: chance.choice([len(request), chance.randrange(len(request))])])
                    await asyncio.sleep(chance.random() * chance.choice([0.01, 3]))
                    break
                writer.write(request)
                status, body = await response_from(reader)
                counts["wrong"] += not (status == 400 if kind == "malformed" else status == 200 and call.is_right(body))


def load(port: int, calls: list[Call], seconds: float, bad_share: float = 0) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()

    async def all_clients() -> None:
        end = time.perf_counter() + seconds
        await asyncio.gather(
            *(client(port, calls, end, bad_share, random.getrandbits(32), counts) for _ in range(CLIENTS))
        )

    asyncio.run(all_clients())
    return counts


def compare(name: str, workload: Workload, port: int) -> None:
    load(port, workload.calls, 1)
    start = time.perf_counter()
    counts = load(port, workload.calls, SECONDS)
    served, start = counts["good"] / (time.perf_counter() - start), time.perf_counter()
    for batches in itertools.count(1):
        workload.directly(random.choices(range(len(workload.calls)), k=CLIENTS))
        if (seconds := time.perf_counter() - start) > SECONDS:
            direct = CLIENTS * batches / seconds
            break
    print(f"| {name} | {served:.1f} | {direct:.1f} | {served / direct:.0%} | {counts['wrong']} |", flush=True)


def compile_models(folder: Path) -> None:
    import timm
    import torch

    chat = lowbeam.compile_generator("HuggingFaceTB/SmolLM2-135M-Instruct", precision="float32", quantize="int8")
    chat.save(folder / "chat.lbe")
    lowbeam.compile_embedder("sentence-transformers/all-MiniLM-L6-v2").save(folder / "embed.lbe")
    resnet = timm.create_model("resnet18").eval()
    lowbeam.export(resnet, folder / "resnet.lbe", (torch.randn(2, 3, 224, 224),), dynamic_shapes={0: "batch"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10, help="how long the soak lasts")
    parser.add_argument("--folder", type=Path, help="keeps the compiled models, for later runs")
    chosen = parser.parse_args()
    random.seed(0)
    warnings.filterwarnings("ignore", ".* texts were cut")
    with tempfile.TemporaryDirectory() as temporary:
        folder = chosen.folder or Path(temporary)
        if not (folder / "resnet.lbe").exists():
            compile_models(folder)
        paths = [folder / f"{name}.lbe" for name in ("chat", "embed", "resnet")]
        workloads = {path.stem: make(path) for make, path in zip((chats, embeddings, images), paths, strict=True)}
        words = [COMMAND, "serve", *paths, "--port", "0", "--no-prefix-reuse"]
        server: Any = subprocess.Popen(list(map(str, words)), stderr=subprocess.PIPE, text=True)
        try:
            port = int(server.stderr.readline().rpartition(":")[2])
            print("| Model | Served, a second | Direct | Share | Wrong |\n|---|--:|--:|--:|--:|")
            for name, workload in workloads.items():
                compare(name, workload, port)
            mixed = [call for workload in workloads.values() for call in workload.calls[:64]]
            for minute in range(chosen.minutes):
                counts = load(port, mixed, 60, bad_share=0.25)
                print(f"Minute {minute + 1}: {dict(counts)}, {memory_of(server.pid)['VmRSS'] / 1e6:.0f} MB", flush=True)
        finally:
            server.terminate()
            print(f"The server logged {server.communicate()[1]!r}, and ended with {server.returncode}")


if __name__ == "__main__":
    main()
