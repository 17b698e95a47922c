"""A model of the user's own."""

import os
import re
import threading
import zlib

import numpy as np
import pytest

import latefold
from latefold import Retriever
from latefold.models.locks import FairLock

TEXTS = {"cat": "a cat sleeps", "dog": "the dog barks loudly"}


class Words:
    """A random unit vector for each word."""

    def __init__(self, seed=0):
        self.seed = seed

    def vector(self, word):
        vector = np.random.default_rng([self.seed, zlib.crc32(word.encode())]).normal(size=32)
        return vector / np.linalg.norm(vector)

    def queries(self, texts):
        return [[self.vector(word) for word in text.split()] for text in texts]

    documents = queries


class Complete(Words):
    name = "words-v1"

    def max_prefix(self, text):
        return 20

    def spans(self, text, task):
        return [match.span() for match in re.finditer(r"\S+", text)]


def test_two_methods_are_enough():
    assert isinstance(Words(), latefold.Model)
    with Retriever(model=Words()) as retriever:
        retriever.add([*TEXTS, "long"], [*TEXTS.values(), "word " * 1000])
        [hit] = retriever.search("dog barks", 1)
        assert (hit.id, retriever.model_name, len(retriever.get("long").passages)) == ("dog", "Words", 1)
        [alignments] = retriever.explain("dog barks", [hit])
        assert alignments == [(None, None, pytest.approx(1, abs=0.02), pytest.approx(0.5, abs=0.02))] * 2


def test_optional_members_name_split_and_explain():
    text = "one two three four five six seven eight"
    with Retriever(model=Complete()) as retriever:
        retriever.add(["a"], [text])
        [hit] = retriever.search("seven")
        [[alignment]] = retriever.explain("seven", [hit])
        assert (hit.passage, hit.text[slice(*alignment.text_span)]) == (1, "seven")
        assert (retriever.model_name, retriever.get("a").text) == ("words-v1", text)


def test_reopening_needs_the_same_model(tmp_path):
    with Retriever(tmp_path, model=Words()) as retriever:
        retriever.add(list(TEXTS), TEXTS.values())
    with Retriever(tmp_path, model=Words()) as retriever:
        assert retriever.search("cat")[0].id == "cat"
    with pytest.raises(ValueError, match="has changed"):
        Retriever(tmp_path, model=Words(seed=1))
    with Retriever(tmp_path) as retriever, pytest.raises(ValueError, match=r"'Words'.*model=that_object"):
        retriever.search("cat")


def test_a_model_that_cannot_encode_the_probe_is_known_by_its_name(tmp_path):
    class Pets(Words):
        def vector(self, word):
            return {"cat": [1, 0], "dog": [0, 1]}[word]

    for _ in range(2):
        with Retriever(tmp_path, model=Pets()) as retriever:
            retriever.add(["c", "d"], ["cat", "dog"])
            assert retriever.search("dog")[0].id == "d"
    with pytest.raises(ValueError, match="built with the model 'Pets'"):
        Retriever(tmp_path, model=Words())


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "one array for each"),
        ([np.ones((2, 32))], "one array for each"),
        ([np.ones((2, 32))] * 3, "one array for each"),
        (np.ones((2, 32)), "Words.documents for 'a cat sleeps'"),
        ([np.ones((2, 32)), np.full((2, 32), np.nan)], "Words.documents for 'the dog"),
        ([np.ones((2, 32)), np.ones((0, 32))], "Words.documents for 'the dog"),
        ([np.ones((2, 32)), np.ones((2, 16))], "width 16"),
    ],
)
def test_bad_vectors_change_nothing(result, message):
    model = Words()
    model.documents = lambda texts: result
    with Retriever(model=model) as retriever:
        with pytest.raises(ValueError, match=message):
            retriever.add(list(TEXTS), TEXTS.values())
        assert len(retriever) == 0


@pytest.mark.parametrize("model", [7, Words, object()])
def test_anything_else_is_refused(model):
    with pytest.raises(ValueError, match=r"queries\(texts\) and documents\(texts\)"):
        Retriever(model=model)


def test_a_models_lock_is_free_in_a_forked_child():
    lock, held, done = FairLock(), threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            done.wait()

    threading.Thread(target=hold).start()
    held.wait()
    if (child := os.fork()) == 0:
        taker = threading.Thread(target=lock.__enter__, daemon=True)
        taker.start()
        taker.join(20)
        os._exit(taker.is_alive() or len(lock._queue) != 1)
    done.set()
    assert os.waitpid(child, 0)[1] == 0
