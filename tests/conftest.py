import copy
import logging
import signal

import pytest
import torch
from helpers import run_cli

from zsgzoo import registry
from zsgzoo.runs.interruption import STOP_SIGNALS

torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and the plug-ins that it defines end with it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("zsgzoo"), "handlers", [])
    registry.load_installed()
    monkeypatch.setattr(registry, "_namespaces", copy.deepcopy(registry._namespaces))
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def traced_only(monkeypatch):
    """Steps that the plan compiles run as traced graphs, without waiting for the C++ compiler."""
    monkeypatch.setattr("zsgzoo.engine.compiler.compiled", lambda module, inputs: module)


@pytest.fixture
def cli(monkeypatch, capsys):
    return lambda *arguments: run_cli(arguments, monkeypatch, capsys)
