"""Small graphs whose right answers are known."""

import random

import pandas as pd
import torch
from torch_geometric.data import Data


def graph_of(triples, num_nodes=None, num_relations=None, **attributes):
    head, rel, tail = torch.tensor(triples).t()
    return Data(
        edge_index=torch.stack([head, tail]),
        edge_type=rel,
        num_nodes=num_nodes or int(max(head.max(), tail.max())) + 1,
        num_relations=num_relations or int(rel.max()) + 1,
        **attributes,
    )


def random_triples(nodes, relations, edges, seed=0):
    rng = random.Random(seed)
    return [
        (rng.randrange(nodes), rng.randrange(relations), rng.randrange(nodes)) for _ in range(edges)
    ]


def directed(triples, relations):
    return {*map(tuple, triples), *((t, r + relations, h) for h, r, t in triples)}


def family_rows(people=240, seed=0, prefix=""):
    """People live in cities, cities lie in countries, and people are citizens of those."""
    rng = random.Random(seed)
    rows = [(f"{prefix}city{c}", "in_country", f"{prefix}country{c % 8}") for c in range(40)]
    for number in range(people):
        person, city = f"{prefix}person{number}", rng.randrange(40)
        rows.append((person, "lives_in", f"{prefix}city{city}"))
        rows.append((person, "citizen_of", f"{prefix}country{city % 8}"))
        rows.append((person, "likes", f"{prefix}food{rng.randrange(12)}"))
    return rows


def frame(rows):
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])


def family_splits(**options):
    """The same, with the citizenship of 60 people in validation and of 40 in test."""
    rows = family_rows(**options)
    held = [row for row in rows if row[1] == "citizen_of"][:100]
    train = [row for row in rows if row not in held]
    return {"train": frame(train), "val": frame(held[:60]), "test": frame(held[60:])}


GENRES = {
    "crime": "murder detective alibi police witness",
    "cookery": "recipe oven butter soup baking",
    "space": "rocket orbit planet galaxy astronaut",
    "sailing": "boat harbour storm captain ocean",
    "gardens": "rose soil seed lawn compost",
    "music": "violin choir melody opera piano",
}


def library(books=300, seed=0):
    """Facts and a node table. Only the table tells a book's author, its genre and its press."""
    rng = random.Random(seed)

    def word():
        return "".join(rng.choice("bdklmnprst") + rng.choice("aeiou") for _ in range(4))

    authors = [f"{word()} {word()}".title() for _ in range(books // 5)]
    facts, nodes = [], []
    for number in range(books):
        book, author, genre = f"b{number}", rng.choice(authors), rng.choice(list(GENRES))
        press, about = rng.randrange(5), rng.sample(GENRES[genre].split(), 3)
        facts += [
            (book, "written_by", author),
            (book, "genre", f"genre{list(GENRES).index(genre)}"),
        ]
        facts += [(book, "printed_by", f"press{press}"), (book, "shelf", f"s{rng.randrange(20)}")]
        text = f"A tale by {author}, of {about[0]}, {about[1]} and {about[2]}."
        nodes.append((book, word().title(), text, f"colour{press}", rng.randrange(100, 900)))
    return frame(facts), pd.DataFrame(
        nodes, columns=["id", "name", "description", "cover", "pages"]
    )


QUICK = {"steps": 60, "hidden_channels": 16, "scorer_hidden_channels": 8, "progress": False}
