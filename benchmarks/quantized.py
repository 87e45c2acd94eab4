"""Times each kind of quantization on pretrained models, beside ONNX Runtime's own, with the accuracy of each."""

from __future__ import annotations

import argparse
import logging
import math
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lowbeam
import torch
import transformers
from accuracy_texts import prose, reviews
from contenders import Runner, Source, session_of
from timing import InterleavedTimings, time_call
from torch.utils._pytree import tree_leaves
from workloads import Workload, decoding, on_text, sentences

ROUNDS = 21
SCHEMES = (None, "int8", "int8-weights", "int4-weights")
Built = tuple[Runner, int]
"""A runner, and the size of its files in bytes."""


def by_lowbeam(scheme: str | None, source: Source) -> Built:
    path = source.folder / "model.lbe"
    lowbeam.export(source.program, path, quantize=scheme)
    return lowbeam.load(path, threads=torch.get_num_threads()), path.stat().st_size


def by_onnx_runtime(quantize: Callable[[str, str], None], source: Source) -> Built:
    folder = Path(tempfile.mkdtemp(dir=source.folder))
    quantize(source.onnx_file(), str(folder / "model.onnx"))
    return session_of(str(folder / "model.onnx")), sum(file.stat().st_size for file in folder.iterdir())


def _loaded(path: str) -> Any:
    """Loads the model and folds its weights' transposes, since ONNX Runtime quantizes only constant weights."""
    import onnx_ir
    from onnxscript.optimizer import optimize

    model = optimize(
        onnx_ir.external_data.load_to_model(onnx_ir.load(path)), input_size_limit=2**31, output_size_limit=2**31
    )
    proto = onnx_ir.to_proto(model)
    del proto.graph.value_info[:]  # ONNX Runtime's quantizer fails on the recorded shapes
    return proto


def dynamic_int8(source: str, target: str) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(_loaded(source), target)


def matmul_n_bits(bits: int, source: str, target: str) -> None:
    """Accuracy level 4 is ONNX Runtime's fastest: it also quantizes the activations to int8, in blocks."""
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    settings = DefaultWeightOnlyQuantConfig(block_size=32, accuracy_level=4, bits=bits)
    quantizer = MatMulNBitsQuantizer(_loaded(source), bits=bits, algo_config=settings)
    quantizer.process()
    quantizer.model.save_model_to_file(target, use_external_data_format=True)


CONTENDERS: dict[str, Callable[[Source], Built]] = {
    **{f"lowbeam, {scheme or 'float32'}": partial(by_lowbeam, scheme) for scheme in SCHEMES},
    "ONNX Runtime, dynamic int8": partial(by_onnx_runtime, dynamic_int8),
    "ONNX Runtime, 8-bit MatMulNBits": partial(by_onnx_runtime, partial(matmul_n_bits, 8)),
    "ONNX Runtime, 4-bit MatMulNBits": partial(by_onnx_runtime, partial(matmul_n_bits, 4)),
}


def first_output(run: Runner, **call: Any) -> torch.Tensor:
    result = run(**call)
    return torch.as_tensor(result[0] if isinstance(result, list | tuple) else result)


def perplexity(logits: torch.Tensor, ids: torch.Tensor) -> float:
    return math.exp(torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()))


Scorer = Callable[[Runner], str]


def distilbert() -> tuple[Workload, Scorer]:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    workload = on_text(net, {"example": sentences(2, 16), "1x128": sentences(1, 128)})
    tokenize = partial(transformers.AutoTokenizer.from_pretrained(name), return_token_type_ids=False)
    calls = [dict(tokenize(sentence, return_tensors="pt")) for sentence in reviews(300)]
    labels = [int(net(**call).logits.argmax()) for call in calls]

    def score(run: Runner) -> str:
        kept = sum(
            int(first_output(run, inputs=call).argmax()) == label for call, label in zip(calls, labels, strict=True)
        )
        return f"{kept} of {len(calls)} labels kept"

    return workload, score


def gpt2() -> tuple[Workload, Scorer]:
    net = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", use_cache=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2", model_max_length=10**6)
    ids = tokenizer(prose(), return_tensors="pt").input_ids[0, : 8 * 512].view(8, 1, 512)

    def perplexity_of(run: Callable[..., Any]) -> float:
        calls = [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in ids]
        return perplexity(torch.cat([first_output(run, inputs=call) for call in calls]), ids[:, 0])

    workload = on_text(net, {"example": sentences(2, 16), "1x128": sentences(1, 128)})
    exact = perplexity_of(workload.model)
    return workload, lambda run: f"perplexity {(found := perplexity_of(run)):.2f}, {found / exact - 1:+.1%}"


def smollm() -> tuple[Workload, Scorer]:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(name)(prose()[:4000], return_tensors="pt").input_ids[:, :514]
    cache = net(ids[:, :2]).past_key_values
    exact = perplexity(net(ids).logits[:, 2:], ids[:, 2:])

    def score(run: Runner) -> str:
        past, logits = [(layer.keys, layer.values) for layer in cache.layers], []
        for token in ids[0, 2:]:
            scores, *rest = map(torch.as_tensor, tree_leaves(run(token=token.view(1, 1), past=past)))
            past = list(zip(rest[::2], rest[1::2], strict=True))
            logits.append(scores)
        found = perplexity(torch.cat(logits, 1), ids[:, 2:])
        return f"perplexity {found:.2f}, {found / exact - 1:+.1%}"

    return decoding(net), score


MODELS = {"DistilBERT SST-2": distilbert, "SmolLM2-135M": smollm, "GPT-2": gpt2}


def print_rows(model: str, contenders: list[str], folder: Path) -> None:
    workload, score = MODELS[model]()
    source = Source(workload, folder)
    built = {name: CONTENDERS[name](source) for name in contenders}
    label, call = list(workload.calls.items())[-1]
    timings = InterleavedTimings(
        {name: partial(time_call, partial(run, **call)) for name, (run, _) in built.items()}, ROUNDS
    )
    for name, (run, size) in built.items():
        speed = f"{1e3 * timings.seconds(name):.1f} | {timings.ratio(contenders[0], name):.2f}x"
        print(f"| {model}, {label} | {name} | {speed} | {size / 1e6:.0f} | {score(run)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[""], help="parts of the names of the models to time")
    parser.add_argument("--without", action="append", default=[], help="part of the names of contenders to leave out")
    arguments = parser.parse_args()
    contenders = [name for name in CONTENDERS if not any(part in name for part in arguments.without)]
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    print("| Model | Engine | ms | Speed-up | MB | Accuracy |\n|---|---|--:|--:|--:|---|")
    for model in MODELS:
        if any(part in model for part in arguments.models):
            with tempfile.TemporaryDirectory() as folder:
                print_rows(model, contenders, Path(folder))


if __name__ == "__main__":
    main()
