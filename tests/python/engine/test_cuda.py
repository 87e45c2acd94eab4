"""The CUDA engine, on whichever GPU `gpu.py` gives. The operator table and the loops have their own files."""

import contextlib
import copy
import ctypes
import os
import sys
from pathlib import Path

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from support import ROOT, TOLERANCE, assert_same, consumers, custom_ops, gpu, language_models, library_models, output_of
from support.small_models import Function, Tagger, export_tagger, tagger_inputs
from torch import nn

ON_GPU = {} if gpu.IS_REAL else {"device": "cuda"}

pytestmark = pytest.mark.usefixtures("some_gpu")


@pytest.fixture
def tagger_file(tmp_path):
    model = Tagger()
    lowbeam.export(export_tagger(model), tmp_path / "m.lbe", keep_example=True)
    return model, tmp_path / "m.lbe"


def placed(model):
    return copy.deepcopy(model).cuda() if gpu.IS_REAL else model


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (library_models.distilbert, torch.float32),
        (library_models.distilbert, torch.bfloat16),
        (library_models.distilbert_written_out, torch.float16),
        (library_models.flux, torch.bfloat16),
        (library_models.swin, torch.float32),
        (library_models.swin, torch.float16),
    ],
)
def test_models_agree_with_eager_and_their_kernels_compile(build, dtype, command, tmp_path):
    model, calls, sizes = build(dtype)
    program = torch.export.export(model, (), calls[0], dynamic_shapes=sizes)
    run = consumers.cuda(program, tmp_path)
    for call in [*calls[:3], calls[0], calls[0]]:
        assert_same(run(**call), model(**call), TOLERANCE[dtype])
    consumers.check_with_nvrtc(program, command, tmp_path)


@gpu.only_simulated
def test_nothing_would_ruin_the_capture_of_another_thread():
    earlier = gpu.simulated_count("unsafe calls")
    model, x = nn.Conv2d(3, 4, 3), torch.randn(1, 3, 5, 5)
    engine = lowbeam.compile(model, (x,), device="cuda")
    results = [engine(x) for _ in range(3)]
    del engine, results
    assert gpu.simulated_count("unsafe calls") == earlier


def test_nvrtc_finds_its_builtins_without_the_cache_of_the_loader(tagger_file, command, tmp_path):
    (loader,) = Path("/lib64").glob("ld-linux*")
    environment = command.environment | {"LOWBEAM_CACHE": str(tmp_path / "cache"), "VIRTUAL_ENV": sys.prefix}
    environment.pop("LD_LIBRARY_PATH", None)
    program = ROOT / "build/release/lowbeam" if not gpu.IS_REAL else command.path
    output_of(loader, "--inhibit-cache", program, "precompile", tagger_file[1], "--sm", "90", env=environment)
    assert list(tmp_path.glob("cache/kernels/*"))


def test_of_updates_to_one_place_the_last_stays(tmp_path):
    call = torch.zeros(3, 8), torch.arange(600) % 2, torch.arange(600.0)[:, None].repeat(1, 8)
    program = torch.export.export(Function(lambda x, index, rows: x.index_put((index,), rows)), call)
    assert consumers.cuda(program, tmp_path)(*call)[:, 7].tolist() == [598, 599, 0]


def test_bad_data_is_an_error_that_leaves_the_engine_usable(tmp_path):
    def look_up(table, ids, divisor):
        return F.embedding(ids, table).softmax(-1), ids // divisor

    table, ids, divisor = torch.randn(11, 8), torch.tensor([1, 10, 4]), torch.tensor(2)
    run = consumers.cuda(torch.export.export(Function(look_up), (table, ids, divisor)), tmp_path)
    for _ in range(2):
        with pytest.raises(lowbeam.Error, match=r"embedding.*: index 11 is out of range .* from 0 to 10"):
            run(table, ids + 1, divisor)
        with pytest.raises(lowbeam.Error, match="an integer is divided by zero"):
            run(table, ids, divisor * 0)
        assert_same(run(table, ids, divisor), look_up(table, ids, divisor))


def test_state_stays_on_the_gpu():
    class Notebook(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("pages", torch.zeros(5, 8))

        def forward(self, x, page):
            return self.pages.index_copy_(0, page, x).sum(0)

    model = Notebook()
    engine = lowbeam.compile(model, (torch.randn(1, 8), torch.tensor([0])), device="cuda")
    for page in (0, 3, 0):
        call = torch.randn(1, 8), torch.tensor([page])
        assert_same(gpu.back(engine(*gpu.there(call))), model(*call))
    assert_same(engine.state(), {"pages": model.pages})
    engine.reset_state(gpu.there({"pages": torch.ones(5, 8)}))
    assert_same(engine(torch.zeros(1, 8), torch.tensor([2])), torch.full((8,), 4.0))


def test_weights_are_swapped_and_saved_for_any_device(tagger_file, tmp_path):
    engine, other, inputs = lowbeam.load(tagger_file[1], device="cuda:0"), Tagger(), tagger_inputs(3, 4)
    assert engine.device == "cuda:0"
    for _ in range(2):
        assert_same(engine(**{name: x.numpy() for name, x in inputs.items()}), tagger_file[0](**inputs))
    engine.update_weights(gpu.there(dict(other.state_dict())))
    engine.save(tmp_path / "other.lbe")
    assert_same([engine(**inputs), lowbeam.load(tmp_path / "other.lbe")(**inputs)], [other(**inputs)] * 2)
    with pytest.raises(lowbeam.Error, match="there is no cuda:99, as this machine has"):
        lowbeam.load(tagger_file[1], device="cuda:99")


def test_torch_compile_around_a_custom_operator():
    model, x = custom_ops.Sandwich().eval(), torch.randn(2, 3, 4)
    torch.compiler.reset()
    run = torch.compile(twin := placed(model), backend="lowbeam", options=ON_GPU)
    with pytest.warns(UserWarning, match="in 2 engines"):
        assert_same(gpu.back(run(gpu.there(x))), model(x))
    for parameter in {*model.parameters(), *twin.parameters()}:
        parameter.data += 0.25
    assert_same(gpu.back(run(gpu.there(x))), model(x))


def test_generate_through_optimize():
    model, prompt = language_models.llama(), torch.randint(1, 97, (1, 4))
    tokens = lowbeam.optimize(placed(model), **ON_GPU).generate(gpu.there(prompt), max_new_tokens=5, do_sample=False)
    assert torch.equal(tokens.cpu(), model.generate(prompt, max_new_tokens=5, do_sample=False))


def test_the_command(tagger_file, command, tmp_path):
    names = ("PATH", "LOWBEAM_CUDA_PATH", "LOWBEAM_CACHE")  # the simulator needs a compiler
    command.environment |= {name: os.environ[name] for name in names if name in os.environ}
    for device in ("cpu", "cuda"):
        command.output("run", tagger_file[1], "--device", device, "-o", tmp_path / f"{device}.safetensors")
    assert_same(load_file(tmp_path / "cuda.safetensors"), load_file(tmp_path / "cpu.safetensors"))
    assert "gather" in command.output("bench", tagger_file[1], "--device", "cuda", "--seconds", "0", "--profile")
    assert "__global__ void" in command.output("inspect", tagger_file[1], "--cuda")


def test_without_a_driver_it_says_so(tagger_file, command):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a driver")
    message = command.refusal("run", tagger_file[1], "--device", "cuda")
    assert "needs libcuda.so.1, but it was not found; install NVIDIA's driver" in message


def test_the_cache_is_used_mended_and_optional(tagger_file, command, tmp_path):
    def precompile(folder):
        command.environment["LOWBEAM_CACHE"] = str(folder)
        command.output("precompile", tagger_file[1], "--sm", "90")
        return {path: (path.stat().st_ino, path.read_bytes()) for path in folder.glob("kernels/*")}

    first = precompile(tmp_path / "cache")
    assert precompile(tmp_path / "cache") == first
    damaged = next(iter(first))
    damaged.write_bytes(first[damaged][1][:-1])
    assert precompile(tmp_path / "cache")[damaged][1] == first[damaged][1]
    assert precompile(tagger_file[1] / "below a file") == {}
    assert "cannot compile for sm_999" in command.refusal("precompile", tagger_file[1], "--sm", "999")


@gpu.only_simulated
def test_capsules_on_the_gpu_go_in_and_come_out(monkeypatch):
    """PyTorch's CUDA tensors cross in just this way."""

    def header_of(capsule):
        find = ctypes.pythonapi.PyCapsule_GetPointer
        find.restype, find.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        return (ctypes.c_uint64 * 2).from_address(
            find(capsule, b"dltensor")
        )  # the address; the device's kind and number

    driver, x, address, size = gpu.simulator(), torch.randn(4, 8), ctypes.c_uint64(), ctypes.c_size_t(128)
    engine = lowbeam.compile(Function(torch.sin), (x,), device="cuda")
    driver.cuCtxPushCurrent_v2(None)
    driver.cuMemAlloc_v2(ctypes.byref(address), size)
    driver.cuMemcpyHtoDAsync_v2(address, ctypes.c_void_p(x.data_ptr()), size, None)

    def on_gpu():
        header_of(capsule := torch.to_dlpack(x))[:] = address.value, 2
        return capsule

    monkeypatch.setattr(torch, "from_dlpack", lambda capsule: capsule)
    (result,) = engine._native.run([on_gpu()], True, 0, True)
    assert header_of(result)[1] == 2
    y = torch.empty_like(x)
    driver.cuMemcpyDtoHAsync_v2(ctypes.c_void_p(y.data_ptr()), ctypes.c_uint64(header_of(result)[0]), size, None)
    driver.cuStreamSynchronize(None)
    driver.cuCtxPopCurrent_v2(None)
    assert_same(y, x.sin())


@gpu.only_real
def test_a_call_follows_the_work_on_the_current_stream():
    engine = lowbeam.compile(Function(lambda x: x.softmax(-1)), (torch.randn(512, 512),), device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.randn(8192, 8192, device="cuda")
        x = (x @ x / 100)[1:513, 3:515].T
        result = engine(x)
        assert result.is_cuda
        assert_same(result, x.softmax(-1))


@gpu.only_real
@pytest.mark.parametrize("options", [{}, {"precision": "bfloat16"}, {"quantize": "int8-weights"}], ids=str)
def test_optimize_does_not_wait_for_the_stream(options):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.rand_like(x)

    model = lowbeam.optimize(nn.Sequential(Noisy(256, 256), nn.LayerNorm(256)).cuda(), **options)
    x = torch.randn(4, 256, device="cuda")
    for _ in range(4):
        model(x)
    torch.cuda._sleep(4_000_000_000)
    (asleep := torch.cuda.Event()).record()
    model(x)
    assert not asleep.query()


@gpu.only_real
def test_running_out_of_memory_leaves_the_engine_usable():
    x = torch.randn(5)
    engine = lowbeam.compile(Function(lambda x: x.outer(x)), (x,), dynamic_shapes={0: "n"}, device="cuda")
    with pytest.raises(lowbeam.Error, match="out of memory on cuda"):
        engine(torch.ones(1_000_000, device="cuda"))
    assert_same(engine(x.cuda()).cpu(), x.outer(x))


@gpu.only_real
def test_tf32_is_only_on_request():
    model, x = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Linear(256, 256)), torch.randn(2, 64, 18, 258)
    errors = [
        (lowbeam.compile(model, (x,), device="cuda", tf32=tf32)(x) - model(x)).abs().max() for tf32 in (False, True)
    ]
    assert errors[0] < 2e-5 < errors[1] < 1e-2
