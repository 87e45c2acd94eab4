"""Long steps show on a terminal, and only there."""

import io
import logging
import sys
import threading

import pytest
from lowbeam._progress import step


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.has_text = lambda: is_terminal, threading.Event()

    def flush(self):
        self.has_text.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_step(is_terminal, monkeypatch, caplog):
    monkeypatch.setattr(sys, "stderr", stream := Stream(is_terminal))
    with caplog.at_level(logging.INFO, "lowbeam"), step("exporting Net"):
        stream.has_text.wait(30 if is_terminal else 1.2)
    if is_terminal:
        assert stream.getvalue().startswith("\r\033[Klowbeam: exporting Net (1 s)")
        assert stream.getvalue().endswith("\r\033[K")
    else:
        assert stream.getvalue() == ""
    assert caplog.messages[0].startswith("exporting Net took ")
