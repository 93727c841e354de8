"""Derived edges against worked values and brute force."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch_mhr.data import Vocabulary
from torch_mhr.derived import attributes, mentions, neighbours
from torch_mhr.derived.content import Content, standardized
from torch_mhr.derived.sources import Source, possible_sources, with_prose
from torch_mhr.derived.words import Bags, shared_tokens, words


def content_of(texts, **more):
    return Content(Vocabulary(len(texts), 1, list(texts)), list(texts.values()), **more)


def mentioned(texts):
    content, names = content_of(texts), list(texts)
    edges = Source("mentions", "descriptions").derive(content)[1]
    return {(names[h], edges.relations[r], names[t]) for h, r, t in edges.triples.t().tolist()}


def test_words_ignore_case_plurals_and_how_accents_are_coded():
    assert words("Bodies, BOXES; glass-houses libfoo2 Cafe\u0301s is") == (
        *("body", "box", "glass", "house", "libfoo", "2", "café", "is"),
    )
    assert words("東京タワー") == tuple("東京タワー")


def test_whole_names_are_mentioned_in_order_and_never_by_themselves():
    texts = {
        "beagle": "The beagle is one of the Hounds that hunt hares in New York with dogma",
        **dict.fromkeys(("hound", "hare", "dog", "York", "Paris (Texas)", "1"), ""),
        "New York": "1 city, unlike Paris",
    }
    assert mentioned(texts) == {
        ("beagle", mentions.FIRST, "hound"),
        ("beagle", mentions.SECOND, "hare"),
        ("beagle", mentions.LATER, "New York"),
        ("beagle", mentions.LATER, "York"),
        ("New York", mentions.FIRST, "Paris (Texas)"),
        ("New York", mentions.NAME_END, "York"),
    }
    quote = mentions.quote(content_of(texts), mentions.FIRST, 0, 1)
    assert quote == "one of the Hounds that hunt hares"


def test_a_short_name_in_most_descriptions_is_a_word_and_a_long_one_is_a_name():
    texts = {f"{n}": "born in France" for n in range(60)} | {"IN": "", "France": ""}
    assert {edge[1:] for edge in mentioned(texts)} == {(mentions.COMMON, "France")}


@pytest.mark.parametrize("exact", [True, False])
def test_nearest_vectors_are_those_of_brute_force(exact, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_EXACT", 1000 * exact)
    table = torch.randn(600, 8)
    head, tail, place = found = neighbours.by_vectors(table, 4)
    true = torch.cdist(table, table).fill_diagonal_(math.inf).argsort(1)
    assert head.bincount().tolist() == [4] * 600
    assert (true[head, place] == tail).float().mean() > 0.97  # near ties may swap
    assert torch.equal(found, neighbours.by_vectors(table, 4))


def test_equal_vectors_share_out_their_neighbours():
    assert neighbours.by_vectors(torch.ones(200, 20), 6)[1].bincount().max() < 50


@given(st.lists(st.lists(st.sampled_from("abcdefgh"), max_size=5), min_size=2, max_size=15))
def test_nearest_by_words_have_the_highest_cosines(documents):
    tokens = shared_tokens(documents)
    bags = Bags.of([(documents, 1.0, 0.0)], tokens)
    counts = np.array([[own.count(token) for token in tokens] for own in documents])
    table = np.sqrt(counts) * np.log((len(counts) + 1) / (counts > 0).sum(0))
    table /= np.linalg.norm(table, axis=1, keepdims=True).clip(1e-9)
    cosine = table @ table.T * (1 - np.eye(len(table)))
    found = np.zeros((len(table), 3))
    head, tail, place = neighbours.by_words(bags, 3).numpy()
    found[head, place] = cosine[head, tail]
    best = np.pad(-np.sort(-cosine), ((0, 0), (0, 3)))[:, :3]
    assert np.allclose(found, best, atol=1e-5)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "987", "", "12,000.5"], [1234, 987, math.nan, 12000.5]),
        (["1,5", "-0,25", "NA", "inf"], [1.5, -0.25, math.nan, math.nan]),
        (["1.200", "1 300,5", "\u22122", "\uff11\uff12"], [1200, 1300.5, -2, 12]),
        (["5 kg", "1.5kg", "20 g", "$3"], [5, 1.5, math.nan, math.nan]),
        (["2020-01-01", "1999-07-03T10:00:00Z", "3|4"], [2020, 1999.5, 3]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    assert np.allclose(attributes.as_numbers(cells), numbers, equal_nan=True)


def test_columns_become_ranges_categories_codes_or_descriptions():
    columns = {
        "size": [*map(str, range(15)), "n/a"],
        "colour": ["Red", "red | blue", "BLUE", "green", *[""] * 12],
        "code": ["7.0", "7", *["30"] * 14],
        "bio": [f"she was born in the year {n}" for n in range(16)],
    }
    content = with_prose(Content(Vocabulary(16, 1), attributes=columns))
    assert content.descriptions == columns["bio"]
    found = {
        s.of: s.derive(content)[1] for s in possible_sources(content, []) if s.kind == "attribute"
    }
    values = {name: edges.values for name, edges in found.items()}
    assert values == {"size": ["0 to 6", "7 to 14"], "colour": ["Red", "blue"], "code": ["7", "30"]}
    assert found["size"].triples[2].tolist() == [0] * 7 + [1] * 8
    assert found["colour"].triples[::2].t().tolist() == [[0, 0], [1, 0], [1, 1], [2, 1]]


def test_standardizing_takes_gaps_constants_and_huge_numbers():
    table = torch.tensor(
        [[1, 5, 3e38, math.nan], [3, 5, -3e38, math.nan], [math.nan, 5, 0, math.nan]]
    )
    one, huge = math.asinh(1), math.asinh(1.5**0.5)
    expected = [[-one, 0, huge, 0], [one, 0, -huge, 0], [0, 0, 0, 0]]
    assert torch.allclose(standardized(table), torch.tensor(expected))
