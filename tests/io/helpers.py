import torch
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary, load_kg, split_triples

TRIPLES = [
    ("Asheville", "in_state", "North Carolina"),
    ("Charlotte", "in_state", "North Carolina"),
    ("Washington, D.C.", "time_zone", "America/New_York"),
    ("Mérida", "time_zone", "America/Merida"),
    ("NA", "near", "00260881"),
    ("Charlotte", "near", "Asheville"),
]


def as_text(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = as_text(content) if isinstance(content, list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def named(data, split="train"):
    """A split's triples under the user's ids."""
    names = Vocabulary.from_data(data)
    return [
        (names.entity_id(head), names.relation_id(relation), names.entity_id(tail))
        for head, relation, tail in split_triples(data, split).t().tolist()
    ]


def graph(triples, **attributes):
    head, relation, tail = torch.as_tensor(triples).t()
    return load_kg(Data(edge_index=torch.stack([head, tail]), edge_type=relation, **attributes))


def false_named(data):
    """The negatives under the user's ids."""
    rows = data.false_triples.t().tolist() if "false_triples" in data else []
    return [(data.node_names[h], data.relation_names[r], data.node_names[t]) for h, r, t in rows]
