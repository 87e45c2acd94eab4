"""Times each kind of quantization on pretrained models, beside ONNX Runtime's own, with the accuracy of each."""

from __future__ import annotations

import argparse
import logging
import math
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import lowbeam
import skimage.data
import timm
import torch
import transformers
from accuracy_texts import licences, prose, reviews
from contenders import Runner, Source, session_of
from PIL import Image
from timing import InterleavedTimings, time_call
from torchvision import transforms
from workloads import Call, Workload, decoding, on_text, sentences

ROUNDS = 5
Built = tuple[Runner, int]
"""A runner, and the size of its files in bytes."""


@dataclass
class Case:
    workload: Workload
    """Its last call is timed."""
    contenders: list[str]
    score: Callable[[Runner], str] = lambda _: ""
    calibration: list[Call] = field(default_factory=list)


def by_lowbeam(scheme: str | None, calibration: list[Call] | None, source: Source) -> Built:
    path = source.folder / "model.lbe"
    lowbeam.export(source.program, path, quantize=scheme, calibration=calibration)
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


PEERS: dict[str, Callable[[str, str], None]] = {
    "ONNX Runtime, dynamic int8": dynamic_int8,
    "ONNX Runtime, 4-bit MatMulNBits": partial(matmul_n_bits, 4),
}


def build(contender: str, case: Case, source: Source) -> Built:
    if contender in PEERS:
        return by_onnx_runtime(PEERS[contender], source)
    scheme, _, is_calibrated = contender.partition(", ")
    return by_lowbeam(None if scheme == "float32" else scheme, case.calibration if is_calibrated else None, source)


def first_output(run: Runner, call: Call) -> torch.Tensor:
    result = run(**call)
    return torch.as_tensor(result[0] if isinstance(result, list | tuple) else result)


def labels_kept(model: Runner, calls: list[Call]) -> Callable[[Runner], str]:
    odds, labels = torch.cat([first_output(model, call) for call in calls]).softmax(-1).max(-1)

    def score(run: Runner) -> str:
        is_kept = torch.cat([first_output(run, call) for call in calls]).argmax(-1) == labels
        sure = is_kept[odds > 0.5]
        among_sure = "" if len(sure) == len(calls) else f", and {int(sure.sum())} of the {len(sure)} likely ones"
        return f"{int(is_kept.sum())} of {len(calls)} labels{among_sure}"

    return score


def distilbert() -> Case:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    workload = on_text(net, {"example": sentences(2, 16), "1x128": sentences(1, 128)})
    tokenize = partial(transformers.AutoTokenizer.from_pretrained(name), return_token_type_ids=False)
    calls = [{"inputs": dict(tokenize(sentence, return_tensors="pt"))} for sentence in reviews(300)]
    return Case(workload, ["int8", "int4", *PEERS], labels_kept(workload.model, calls))


def resnet() -> Case:
    """Random crops of scikit-image's photographs. The model has no class for many, so their labels flip easily."""
    torch.manual_seed(0)
    crop = transforms.Compose(
        [
            transforms.RandomResizedCrop(224, (0.3, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    files = sorted(Path(skimage.data.__file__).parent.glob("*.[pj][np]g"))
    photographs = [image.convert("RGB") for image in map(Image.open, files) if min(image.size) >= 290]
    calls = [{"x": crop(photographs[i % len(photographs)])[None]} for i in range(32 + 200)]
    workload = Workload(timm.create_model("resnet50.a1_in1k", pretrained=True).eval(), {"1x224x224": calls[0]})
    return Case(workload, ["int8", "int8, calibrated"], labels_kept(workload.model, calls[32:]), calls[:32])


def language_model(name: str) -> Case:
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=10**6)

    def passages(text: str) -> list[Call]:
        rows = tokenizer(text, return_tensors="pt").input_ids.split(512, 1)[:-1]
        return [{"inputs": {"input_ids": ids, "attention_mask": torch.ones_like(ids)}} for ids in rows]

    calls = passages(prose())[:12]

    def perplexity(run: Runner) -> float:
        pairs = ((first_output(run, call)[0, 256:-1], call["inputs"]["input_ids"][0, 257:]) for call in calls)
        return math.exp(sum(torch.nn.functional.cross_entropy(*pair) for pair in pairs) / len(calls))

    workload = on_text(net, {"example": sentences(2, 16), "512 tokens": calls[0]})
    exact = perplexity(workload.model)
    contenders = ["int8", "int4", "int4, calibrated"]
    return Case(workload, contenders, lambda run: f"{perplexity(run) / exact - 1:+.1%}", passages(licences()))


def decoding_step(name: str) -> Case:
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return Case(decoding(net), ["int8", "int4", "int8-weights", "int4-weights"])


SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS: dict[str, Callable[[], Case]] = {
    "SmolLM2-135M": partial(language_model, SMOLLM),
    "GPT-2": partial(language_model, "openai-community/gpt2"),
    "SmolLM2-135M decoding": partial(decoding_step, SMOLLM),
    "DistilBERT SST-2": distilbert,
    "ResNet-50": resnet,
}


def print_rows(model: str, folder: Path) -> None:
    case = MODELS[model]()
    source = Source(case.workload, folder)
    source.program  # noqa: B018 - exporting is no part of any contender's time
    built, seconds = {}, {}
    for name in ["float32", *case.contenders]:
        start = time.perf_counter()
        built[name] = build(name, case, source)
        seconds[name] = time.perf_counter() - start
    label, call = list(case.workload.calls.items())[-1]
    timings = InterleavedTimings(
        {name: partial(time_call, partial(run, **call)) for name, (run, _) in built.items()}, ROUNDS
    )
    for name, (run, size) in built.items():
        speed = f"{1e3 * timings.seconds(name):.1f} | {timings.ratio('float32', name):.2f}x"
        costs = f"{size / 1e6:.0f} | {seconds[name]:.1f}"
        score = "" if name == "float32" else case.score(run)
        print(f"| {model}, {label} | {name} | {speed} | {costs} | {score} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[""], help="parts of the names of the models to time")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    print("| Model | Engine | ms | Speed-up | MB | Compile | Accuracy |\n|---|---|--:|--:|--:|--:|---|")
    for model in MODELS:
        if any(part in model for part in arguments.models):
            with tempfile.TemporaryDirectory() as folder:
                print_rows(model, Path(folder))


if __name__ == "__main__":
    main()
