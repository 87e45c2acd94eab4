"""What the server does whatever the model: keys, limits, cancellation, logs and stopping."""

import json
import signal
import socket

import lowbeam
import pytest
from lowbeam.serve import _gate
from support import language_models
from support.servers import held, serving, serving_by_command, wait_until

EMBED = {"model": "e", "input": "a secret"}
ENDLESS = {"model": "long", "prompt": "a secret", "max_tokens": 60000, "min_tokens": 60000}


@pytest.fixture(scope="module")
def long_generator(tokenizer):
    model = language_models.tiny("llama", vocab_size=259, num_hidden_layers=1, max_position_embeddings=65536)
    return lowbeam.compile_generator(model, tokenizer)


def test_everything_but_health_needs_the_key(embedder, monkeypatch):
    monkeypatch.setenv("LOWBEAM_API_KEY", "sesame")
    with serving({"e": embedder}) as server:
        for path, body in ("/v1/embeddings", EMBED), ("/metrics", None), ("/v2", None), ("/v1/models", None):
            keys = [{}, {"Authorization": "Bearer sesam\xe9"}, {"Authorization": "bearer sesame"}]
            assert [server.ask(path, body, key)[0] for key in keys] == [401, 401, 200]
        assert server.ask("/health")[0] == server.ask("/v2/health/ready")[0] == 200
    monkeypatch.setenv("LOWBEAM_API_KEY", "")
    with pytest.raises(lowbeam.Error, match="the API key is empty"):
        lowbeam.serve.app({"e": embedder})


def test_the_limits_refuse_at_once(embedder, monkeypatch):
    with serving({"e": embedder}, max_body_bytes=290, max_requests=2, max_tokens=20) as server:
        assert server.ask("/v1/embeddings", b"", {"Content-Length": "999999999"})[0] == 413
        assert server.ask("/v1/embeddings", iter([b" " * 150] * 2))[0] == 413
        assert server.ask("/v1/embeddings", EMBED | {"input": ["a " * 40] * 2})[0] == 413
        with held(monkeypatch, embedder, "embed"):
            admitted = [server.send("/v1/embeddings", EMBED) for _ in range(2)]
            wait_until(lambda: server.metric("requests_in_flight") == 2)
            status, body = server.ask("/v1/embeddings", EMBED)
            assert (status, json.loads(body)["error"]["type"], server.ask("/health")[0]) == (
                429,
                "rate_limit_error",
                200,
            )
        assert [connection.getresponse().status for connection in admitted] == [200, 200]
        monkeypatch.setattr(_gate, "PATIENCE_SECONDS", 0.05)
        assert server.ask("/v1/embeddings", b"{", {"Content-Length": "9"})[0] == 408


def test_malformed_requests_get_an_error_and_nothing_is_logged(embedder, caplog, monkeypatch):
    with serving({"e": embedder}) as server:
        for body in b"", b"{", b"[]", b"\xff", b"[" * 10**5, b'{"model": "e", "input": "\\ud800"}', b'{"model": 1}':
            status, answer = server.ask("/v1/embeddings", body)
            assert (status, json.loads(answer)["error"]["type"]) == (400, "invalid_request_error")
        assert [server.ask(path)[0] for path in ("/v1/embeddings", "/v3", "/v1/models/x")] == [405, 404, 404]
        monkeypatch.setattr(embedder, "embed", lambda _: int(EMBED["input"]))
        assert server.ask("/v1/embeddings", EMBED)[0] == 500
        wait_until(lambda: server.metric("requests_total", route="embeddings", status="500") == 1)
    assert "failed with ValueError" in caplog.text
    assert "a secret" not in caplog.text


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_client_that_leaves_cancels_its_generation(long_generator, is_streamed):
    with serving({"long": long_generator}) as server:
        connection = server.send("/v1/completions", ENDLESS | {"stream": is_streamed})
        wait_until(lambda: server.metric("tokens_total", kind="completion") > 0)
        connection.close()
        wait_until(lambda: long_generator.usage()["unfinished_requests"] == server.metric("requests_in_flight") == 0)
        assert server.metric("tokens_total", kind="completion") < ENDLESS["max_tokens"]


def test_the_command_serves_files_and_drains(command, long_generator, embedder_file, tmp_path):
    long_generator.save(tmp_path / "long.lbe")
    arguments = tmp_path / "long.lbe", embedder_file, "--cache-limit", "64MB", "--max-requests", 9
    with serving_by_command(command.path, *arguments, env=command.environment) as server:
        assert server.ask("/v1/embeddings", EMBED)[0] == 200
        for foreign in {"Host": "example.com"}, {"Origin": "https://example.com"}:
            assert server.ask("/v1/embeddings", EMBED, foreign)[0] == 403
        assert "cannot listen on '127.0.0.1'" in command.refusal("serve", embedder_file, "--port", server.port)
        asked = ENDLESS | {"max_tokens": 3000, "min_tokens": 3000, "stream": True}
        response = server.send("/v1/completions", asked).getresponse()
        server.process.send_signal(signal.SIGTERM)
        assert response.read().count(b"data: ") == 3000 + 2
        assert (server.process.wait(60), server.process.stdout.read()) == (0, "")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", server.port))
    assert "would both be named 'e'" in command.refusal("serve", embedder_file, embedder_file)
