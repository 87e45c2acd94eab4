"""Files, processes, the command and the C API."""

import ctypes as c
import multiprocessing
import pickle
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import lowbeam
import numpy as np
import pytest
import torch
from support import DATA, ROOT, assert_same, c_library, output_of

CHAT = [{"role": "user", "content": "Hello"}]


def test_a_file_generates_without_torch(chat_file, generator):
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None); import lowbeam;"
        f"print(lowbeam.load_generator(sys.argv[1]).generate({CHAT}, max_new_tokens=9).tokens)"
    )
    assert (
        output_of(sys.executable, "-c", script, chat_file) == f"{generator.generate(CHAT, max_new_tokens=9).tokens}\n"
    )


def test_a_file_of_version_6_generates():
    expected = np.load(DATA / "engines/version_6.generated.npz")
    result = lowbeam.load_generator(DATA / "engines/version_6.lbe").generate(CHAT, logprobs=0)
    assert result.tokens == expected["tokens"].tolist()
    assert_same(torch.tensor(result.logprobs), expected["logprobs"])


def test_a_generators_file_is_also_a_plain_model_but_not_the_reverse(chat_file, chat_model):
    tokens = torch.arange(5, 30)
    assert_same(lowbeam.load(chat_file)(tokens, torch.arange(25)), chat_model(tokens[None]).logits[0])
    with pytest.raises(lowbeam.Error, match="this model is not a generator"):
        lowbeam.load_generator(DATA / "engines/version_5.lbe")


def test_the_forms_of_a_prompt(generator):
    ids, options = generator.encode("Hi"), {"max_new_tokens": 4}
    one = generator.generate("Hi", **options)
    assert (
        generator.generate(np.array(ids), **options) == generator.generate(list(map(np.int32, ids)), **options) == one
    )
    assert generator.generate(torch.tensor([ids, ids]), **options) == [one, one]
    assert generator.generate(["Hi", ids, CHAT], **options) == [one, one, generator.generate(CHAT, **options)]
    assert generator.generate([]) == []


def test_a_dropped_stream_frees_its_pages(generator):
    unstarted, started = generator.stream("Hi"), generator.stream("Hi")
    next(started)
    assert generator.usage()["unfinished_requests"] == 2
    del unstarted, started
    assert (generator.usage()["unfinished_requests"], generator.usage()["cache_in_use"]) == (0, 0)


def test_threads_share_steps_and_get_their_own_answers(chat_file):
    generator, prompts = (
        lowbeam.load_generator(chat_file, cache_limit="200kB"),
        [f"Prompt {'x' * n}" for n in range(40)],
    )
    expected = [generator.generate(prompt, max_new_tokens=40) for prompt in prompts]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda prompt: generator.generate(prompt, max_new_tokens=40), prompts)) == expected


def test_it_survives_a_pickle_and_a_fork(generator):
    expected, stream = generator.generate("Hi", max_new_tokens=9), generator.stream("Hi", max_new_tokens=9)
    assert pickle.loads(pickle.dumps(generator)).generate("Hi", max_new_tokens=9) == expected
    first = next(stream)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(generator.generate("Hi", max_new_tokens=9) != expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert [piece.token for piece in (first, *stream)] == expected.tokens


def test_ctrl_c_cancels_a_call(generator):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2, 2)  # Python drops a signal that comes during a finalizer
        with pytest.raises(KeyboardInterrupt):
            generator.generate(["Hi"] * 3000)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert (generator.usage()["unfinished_requests"], generator.usage()["cache_in_use"]) == (0, 0)


def test_the_command_compiles_a_folder_and_chats(command, chat_model, tokenizer, generator, tmp_path):
    for part in chat_model, tokenizer:
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "lowbeam.py").write_text("raise SystemExit('the present folder was imported')")
    done = command.run("compile", "model", "-o", "chat.lbe", "--precision", "float32", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    def generate(*words, **options):
        return command.run("generate", "chat.lbe", "--max-new-tokens", 8, *words, cwd=tmp_path, **options)

    def answer(prompt, **options):
        return generator.generate(prompt, max_new_tokens=8, **options).text

    def printed(*texts):
        return re.sub("\r\n?", "\n", "".join(f"{text}\n" for text in texts))

    done = generate("Hello")
    assert (done.stdout, done.returncode) == (printed(answer(CHAT)), 0)
    assert re.fullmatch(r"\[8 tokens: the first in [\d.]+ s, then \d+ a second\]\n", done.stderr)
    assert generate(
        "--raw", "a=b", "--seed", 3, "--threads", "01", "--top-p", ".99999", "--without", "typical-p"
    ).stdout == printed(answer("a=b", do_sample=True, seed=3, top_p=0.99999))
    longer = [*CHAT, {"role": "assistant", "content": answer(CHAT)}, {"role": "user", "content": "More"}]
    assert generate(input="Hello\n\nMore\n").stdout == printed(answer(CHAT), answer(longer))
    assert "the model's context holds 128" in command.refusal("generate", tmp_path / "chat.lbe", "x" * 200)
    assert generate("Hello", "--top-p", 2).returncode == 2


class Token(c.Structure):
    _fields_ = (("id", c.c_int64), ("logprob", c.c_float), ("finish_reason", c.c_int32))


def test_the_c_api_generates_with_a_callback(chat_file, generator):
    library, handle = c_library.open_library(ROOT / "build/release/liblowbeam.so"), c.c_void_p()
    options = c_library.Options.of("cache_limit=1MB")
    assert library.lowbeam_load_generator(bytes(chat_file), c.byref(options), c.byref(handle)) == c_library.OK
    prompt = (c.c_int64 * 3)(5, 6, 7)

    def generate(*settings, then=lambda count: 0):
        given = []

        @c.CFUNCTYPE(c.c_int, c.c_void_p, c.POINTER(Token))
        def callback(_, token):
            given.append((token[0].id, token[0].logprob, token[0].finish_reason))
            return then(len(given))

        texts = c_library.Options.of(*settings)
        return library.lowbeam_generate(handle, prompt, c.c_size_t(3), texts.settings, callback, None), given

    expected = generator.generate([5, 6, 7], max_new_tokens=4, do_sample=True, seed=1, logprobs=0)
    tokens = list(zip(expected.tokens, expected.logprobs, [0, 0, 0, 2], strict=True))
    settings = "max_new_tokens=4", "do_sample=true", "seed=1", "logprobs=0"
    assert generate(*settings) == (c_library.OK, tokens)
    assert generate(*settings, then=lambda count: count == 2) == (c_library.OK, tokens[:2])
    assert generate(*settings, then=lambda _: 0 * library.lowbeam_interrupt_generator(handle)) == (
        c_library.INTERRUPTED,
        tokens[:1],
    )
    assert generate("top_k=many") == (c_library.ERROR, [])
    assert library.lowbeam_last_error() == b"top_k must be an integer of at least 0, not many"
    scores = (c.c_float * 2)()
    assert library.lowbeam_score(handle, prompt, c.c_size_t(3), scores) == c_library.OK
    assert list(scores) == generator.score([5, 6, 7])
    library.lowbeam_free_generator(handle)
