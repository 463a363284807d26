import threading

import headrace
import pytest
from support import PATIENCE


@pytest.fixture
def context():
    return headrace.Context("cpu")


@pytest.fixture
def stream(context):
    return context.create_stream(non_blocking=True)


@pytest.fixture
def gate(stream):
    """Holds the stream until `gate.signal(1)`."""
    signal = headrace.Signal("gate")
    stream.wait(signal, 1)
    yield signal
    signal.signal(1)


class Mailbox:
    """A callback that keeps its arguments for the test's own thread."""

    def __init__(self):
        self._called = threading.Event()

    def __call__(self, *arguments):
        self._arguments = arguments
        self._called.set()

    def take(self):
        assert self._called.wait(PATIENCE)
        return self._arguments


@pytest.fixture
def mailbox():
    return Mailbox()
