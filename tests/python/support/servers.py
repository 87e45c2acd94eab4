"""A real server on loopback, in a thread of this process or as the command."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import threading
import time

import lowbeam
import uvicorn
from prometheus_client.parser import text_string_to_metric_families


class Server:
    def __init__(self, port):
        self.port, self.address, self.url = port, f"127.0.0.1:{port}", f"http://127.0.0.1:{port}"

    def send(self, path, body=None, headers=None):
        """Returns the connection, without waiting for the answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def ask(self, path, body=None, headers=None):
        with contextlib.closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name, **labels):
        samples = (s for family in text_string_to_metric_families(self.ask("/metrics")[1]) for s in family.samples)
        return sum(s.value for s in samples if s.name == f"lowbeam_{name}" and labels.items() <= s.labels.items())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def serving(models, **settings):
    server = uvicorn.Server(uvicorn.Config(lowbeam.serve.app(models, **settings), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield Server(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def serving_by_command(program, *arguments, **options):
    """The server has the `process`."""
    words = [program, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as process:
        try:
            said = []
            while not (found := re.search(r"serving at http://127\.0\.0\.1:(\d+)", "".join(said))):
                said.append(process.stdout.readline())
                assert said[-1], "".join(said)
            server = Server(int(found[1]))
            server.process = process
            yield server
        finally:
            process.kill()


@contextlib.contextmanager
def held(monkeypatch, owner, method):
    """Calls of the method wait until the block ends. It yields a list of their arguments."""
    calls, is_open, original = [], threading.Event(), getattr(owner, method)

    def waiting(*arguments):
        calls.append(arguments)
        is_open.wait(60)
        return original(*arguments)

    monkeypatch.setattr(owner, method, waiting)
    try:
        yield calls
    finally:
        is_open.set()
