"""Saves the runs that later releases must open, each with what its own release answered.

Run it with the released package first on the path: `python make_fixtures.py FOLDER`.
"""

import json
import random
import sys
from pathlib import Path

import pandas as pd

from torch_mhr import Reasoner, load_kg

SMALL = {"steps": 40, "hidden_channels": 8, "scorer_hidden_channels": 4, "progress": False}
QUERIES = [
    *((f"person{n}", "citizen_of", None) for n in range(0, 60, 12)),
    (None, "lives_in", "city1"),
    ("person7", "likes", None),
]


def table(seed, typed=False):
    rng = random.Random(seed)
    rows = [(f"city{c}", "in_country", f"country{c % 4}") for c in range(12)]
    for person in (f"person{n}" for n in range(120)):
        city = rng.randrange(12)
        rows += [(person, "lives_in", f"city{city}"), (person, "citizen_of", f"country{city % 4}")]
        rows.append((person, "likes", f"food{rng.randrange(6)}"))
    frame = pd.DataFrame(rows, columns=["head", "relation", "tail"])
    for end in ("head", "tail") if typed else ():
        frame[f"{end}_type"] = frame[end].str.rstrip("0123456789")
    return frame


def splits(seed):
    frame = table(seed)
    held = frame[frame["relation"] == "citizen_of"][:60]
    return load_kg(train=frame.drop(held.index), val=held[::2], test=held[1::2])


def runs():
    yield "guided", Reasoner.fit(splits(0), **SMALL)
    yield "typed", Reasoner.fit(load_kg(table(0, True), names={"person0": "Ada"}), **SMALL)
    yield "rl-mhr", Reasoner.fit(splits(0), method="rl-mhr", num_layers=2, **SMALL)
    yield "no-answer", Reasoner.fit(splits(0), method="no-answer", **SMALL)
    yield "moved", Reasoner.fit(splits(0), inductive=True, **SMALL).with_graph(splits(1))


if __name__ == "__main__":
    for name, reasoner in runs():
        folder = Path(sys.argv[1]) / name
        reasoner.save(folder)
        answers = [
            [[answer.entity.id, answer.score, answer.probability] for answer in prediction]
            for prediction in reasoner.predict_batch(QUERIES, top=5)
        ]
        expected = {
            "queries": QUERIES,
            "answers": answers,
            "mrr": reasoner.evaluate()["both"]["mrr"],
        }
        folder.with_suffix(".json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
