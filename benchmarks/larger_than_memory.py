"""All of FLUX.1's transformer, with random bfloat16 weights, under a memory limit. It needs 24 GB of disk.

python benchmarks/larger_than_memory.py [FOLDER]

The folder keeps the weights for the next run. By default they go into a temporary one under build/.
"""

from __future__ import annotations

import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import diffusers
import torch
import workloads
from processes import COMMAND, measure
from safetensors.torch import load_file, save_file

LIMIT = "2GB"
SHARD_BYTES = 2 * 10**9


def flux_on_meta(double_blocks: int, single_blocks: int) -> Any:
    with torch.device("meta"):
        net = diffusers.FluxTransformer2DModel(num_layers=double_blocks, num_single_layers=single_blocks)
    return net.to(torch.bfloat16).eval()


def write_checkpoint(net: Any, index: Path) -> None:
    """Each weight is a slice of one pool of random numbers, which is much quicker than drawing them all."""
    pool = torch.randn(10**8, generator=torch.Generator().manual_seed(0)).to(torch.bfloat16)
    shards: list[dict[str, torch.Tensor]] = [{}]
    for name, weight in net.state_dict().items():
        if sum(other.nbytes for other in shards[-1].values()) > SHARD_BYTES:
            shards.append({})
        shards[-1][name] = weight

    def random_like(name: str, weight: torch.Tensor) -> torch.Tensor:
        start = int(torch.randint(len(pool) - weight.numel(), ()))
        numbers = pool[start : start + weight.numel()].view(weight.shape)
        if weight.dim() == 2:
            return numbers * float(weight.shape[1] ** -0.5)
        return numbers * 0.02 + name.endswith("weight")

    for number, shard in enumerate(shards):
        save_file({name: random_like(name, w) for name, w in shard.items()}, index.with_name(f"{number}.safetensors"))
    files = {name: f"{number}.safetensors" for number, shard in enumerate(shards) for name in shard}
    index.write_text(json.dumps({"weight_map": files}))


def step(net: Any, inputs: dict[str, torch.Tensor], index: Path) -> torch.Tensor:
    program, engine, given, result = map(index.with_name, ("m.pt2", "m.lbe", "in.safetensors", "out.safetensors"))
    on_meta = {name: value.to("meta") for name, value in inputs.items()}
    torch.export.save(torch.export.export(net, (), on_meta | {"return_dict": False}), program)
    save_file(inputs, given)
    count = sum(weight.numel() for weight in net.parameters())
    print(f"{count / 1e9:.1f} billion parameters, with --memory-limit {LIMIT}")
    print("  compile:", measure(COMMAND, "compile", program, "--weights", index, "--memory-limit", LIMIT, "-o", engine))
    print(f"  the engine file has {engine.stat().st_size / 1e6:.1f} MB")
    print(
        "  load, and one step:",
        measure(COMMAND, "run", engine, "--inputs", given, "--memory-limit", LIMIT, "-o", result),
    )
    return load_file(result)["output_0"].float()


def main(folder: Path) -> int:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    inputs, index = workloads.flux_inputs(torch.bfloat16), folder / "flux.safetensors.index.json"
    whole, shallow = flux_on_meta(19, 38), flux_on_meta(2, 4)
    if not index.exists():
        write_checkpoint(whole, index)
    result = step(whole, inputs, index)
    print(f"  the result is {list(result.shape)}, with a standard deviation of {result.std():.2f}")

    ours = step(shallow, inputs, index)
    files, names = json.loads(index.read_text())["weight_map"], shallow.state_dict()
    shards = {file: load_file(folder / file) for file in {files[name] for name in names}}
    shallow.load_state_dict({name: shards[files[name]][name] for name in names}, assign=True)
    eager = shallow(**inputs).sample.float()
    difference = float((ours - eager).norm() / eager.norm())
    print(f"  it differs from PyTorch's by {difference:.2%} of the norm")
    return int(not (result.isfinite().all() and difference < 0.02))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent.parent / "build") as temporary:
        sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary)))
