"""OpenAI's API, through OpenAI's own client."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import torch
from support.servers import held, serving, wait_until

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Größe? 🌍"}]


@pytest.fixture(scope="module")
def server(generator, embedder):
    with serving({"chat": generator, "org/embed": embedder}) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def test_the_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["chat", "org/embed"]
    assert client.models.retrieve("org/embed").id == "org/embed"


def test_a_chat_is_answered_as_transformers_would(client, chat_model, tokenizer):
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    length = prompt["input_ids"].size(1)
    expected = tokenizer.decode(chat_model.generate(**prompt, max_new_tokens=12)[0, length:], skip_special_tokens=True)
    asked = {"model": "chat", "messages": CHAT, "max_completion_tokens": 12, "temperature": 0, "frequency_penalty": 0}
    whole = client.chat.completions.create(**asked)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (length, 12)
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        assert "".join(event.delta for event in stream if event.type == "content.delta") == expected
        assert stream.current_completion_snapshot.usage == whole.usage
    again = [*CHAT, whole.choices[0].message.model_dump(), {"role": "user", "content": [{"type": "text", "text": "a"}]}]
    assert client.chat.completions.create(model="chat", messages=again).usage.total_tokens == 128


def test_logprobs_are_the_models(client, chat_model, tokenizer):
    ids = tokenizer("Once").input_ids
    expected = chat_model(torch.tensor([ids])).logits[0, -1].log_softmax(0).topk(3).values.tolist()
    found = client.completions.create(model="chat", prompt=ids, max_tokens=2, logprobs=3).choices[0].logprobs
    assert found.token_logprobs[0] == pytest.approx(expected[0], abs=1e-4)
    chat = client.chat.completions.create(model="chat", messages=CHAT, max_tokens=2, logprobs=True, top_logprobs=3)
    for entry in chat.choices[0].logprobs.content:
        assert (len(entry.top_logprobs), entry.top_logprobs[0].logprob) == (3, entry.logprob)


def test_several_prompts_and_choices_are_each_seeded(client, generator):
    asked = {"model": "chat", "prompt": ["a", "bc"], "n": 2, "seed": 5, "temperature": 1.5}
    options = {"max_new_tokens": 16, "do_sample": True, "temperature": 1.5}
    expected = [generator.generate(prompt, seed=seed, **options).text for prompt in ("a", "bc") for seed in (5, 6)]
    assert [choice.text for choice in client.completions.create(**asked).choices] == expected
    streamed = [""] * 4
    for chunk in client.completions.create(**asked, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == expected


def test_a_streams_choices_open_in_order(client):
    chunks = list(client.chat.completions.create(model="chat", messages=CHAT, n=5, max_tokens=3, stream=True))
    assert [(x.choices[0].index, x.choices[0].delta.role) for x in chunks[:5]] == [(i, "assistant") for i in range(5)]


def test_the_text_ends_before_a_stop_string(client, generator):
    whole = generator.generate("ab", max_new_tokens=60, do_sample=True, seed=1, temperature=2).text
    asked = {"model": "chat", "prompt": "ab", "max_tokens": 60, "seed": 1, "temperature": 2}
    stops = [whole[20:23], whole[5:7] + "never"]
    choice = client.completions.create(**asked, stop=stops).choices[0]
    assert (choice.text, choice.finish_reason) == (whole[: whole.index(stops[0])], "stop")
    assert (
        "".join(c.choices[0].text for c in client.completions.create(**asked, stop=stops, stream=True)) == choice.text
    )
    assert client.completions.create(**asked, stop=stops, extra_body={"min_tokens": 50}).usage.completion_tokens >= 50
    assert client.completions.create(**asked, stop=whole[-2:] + "never").choices[0].text == whole


@pytest.mark.parametrize(
    ("changes", "status", "complaint"),
    [
        ({"model": "org/embed"}, 404, r"no generator named 'org/embed'; this server has \['chat'\]"),
        ({"presence_penalty": 0.5}, 400, "does not support 'presence_penalty'"),
        ({"response_format": {"type": "json_object"}}, 400, "does not support 'response_format'"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, 400, "does not support 'tools'"),
        ({"extra_body": {"temprature": 1}}, 400, "does not support 'temprature'"),
        ({"extra_body": {"chat_template_kwargs": {"bos_token": "x"}}}, 400, "chat_template_kwargs"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "messages.0.content.0.type"),
        ({"messages": [{"role": "root", "content": "a"}]}, 400, "messages.0.role"),
        ({"messages": [{"role": "user", "content": "a" * 200}], "stream": True}, 400, "leaves no room in the model"),
        ({"temperature": -1}, 400, "temperature: .* greater than or equal to 0"),
        ({"extra_body": {"min_p": 2}}, 400, "min_p"),
        ({"n": 65}, 413, "65 choices, and this server takes 64"),
        ({"messages": CHAT * 40000}, 413, "the body has"),
        ({"max_tokens": 10**6}, 413, "this server takes 65,536"),
        ({"messages": [{"role": "user", "content": "a" * 2**21}]}, 413, "characters of text"),
    ],
)
def test_what_cannot_be_done_is_refused(client, changes, status, complaint):
    with pytest.raises(openai.APIStatusError, match=complaint) as refusal:
        client.chat.completions.create(**{"model": "chat", "messages": CHAT} | changes)
    assert (refusal.value.status_code, refusal.value.type) == (status, "invalid_request_error")


def test_embeddings_are_the_models(client, embedding_model):
    def embedded(texts, **options):
        return [row.embedding for row in client.embeddings.create(model="org/embed", input=texts, **options).data]

    texts = [" ".join("abc"[i % 3] * (i % 40)) for i in range(300)]
    for options in {}, {"encoding_format": "float"}:  # by default the client asks for base64
        np.testing.assert_allclose(embedded(texts, **options), embedding_model.encode(texts), atol=1e-5)
    expected = embedding_model.encode_query(["a"], truncate_dim=4, normalize_embeddings=True)
    np.testing.assert_allclose(embedded("a", dimensions=4, extra_body={"prompt_name": "query"}), expected, atol=1e-5)
    cut = client.embeddings.with_raw_response.create(model="org/embed", input=["a " * 99, "b"])
    assert (cut.headers["Lowbeam-Truncated-Inputs"], cut.parse().usage.total_tokens) == ("1", 48 + 3)
    for texts, options in ("a " * 99, {"truncate": False}), ([[1, 2]], {}), ([], {}), ("a", {"dimensions": 99}):
        with pytest.raises(openai.BadRequestError):
            embedded(texts, extra_body=options)


def test_waiting_embeddings_share_a_call(client, server, embedder, embedding_model, monkeypatch):
    texts = ["a " * count for count in range(1, 7)]
    with ThreadPoolExecutor(6) as pool, held(monkeypatch, embedder, "embed") as calls:
        answers = [pool.submit(client.embeddings.create, model="org/embed", input=text) for text in texts]
        wait_until(lambda: server.metric("requests_in_flight") == 6)
    assert len(calls) <= 2
    np.testing.assert_allclose(
        [x.result().data[0].embedding for x in answers], embedding_model.encode(texts), atol=1e-5
    )


def test_clients_at_once_get_their_own_answers(client, generator):
    def text(prompt):
        return client.completions.create(model="chat", prompt=prompt, max_tokens=40).choices[0].text

    prompts = [f"prompt {number}" * (1 + number % 3) for number in range(48)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(text, prompts)) == [x.text for x in generator.generate(prompts, max_new_tokens=40)]
