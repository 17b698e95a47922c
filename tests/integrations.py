"""What the LangChain and LlamaIndex tests share."""

import socket
import zlib

import langsmith
import numpy as np
import pytest

LONG = "otters float. rivers bend. otters dive. stones sink."


class Sentences:
    """A random unit vector for each word, and a passage for each sentence."""

    def vector(self, word):
        vector = np.random.default_rng(zlib.crc32(word.strip(".").encode())).normal(size=64)
        return vector / np.linalg.norm(vector)

    def queries(self, texts):
        return [[self.vector(word) for word in text.split()] for text in texts]

    documents = queries

    def max_prefix(self, text):
        return text.find(". ") + 2 if ". " in text else len(text)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Fail a test that tries the network, even if the library catches the error."""
    tried = []

    def refuse(*arguments, **_):
        tried.append(arguments)
        raise OSError("this test must not use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    langsmith.configure(enabled=False)  # whatever the environment says about tracing
    yield
    assert not tried
