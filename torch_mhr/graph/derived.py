"""How a `Data` holds derived edges: as its last relations, with attribute values as its last nodes.

`derived_kinds` names the kind of each of those relations, and `num_values` counts those nodes.
"""

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr.graph.index import Sizes

VALUE_TYPE = "attribute_value"


def given_sizes(data: Data) -> Sizes:
    """How many of the entities and relations are the user's own."""
    derived = len(getattr(data, "derived_kinds", ()))
    return Sizes(data.num_nodes - getattr(data, "num_values", 0), data.num_relations - derived)


def is_derived(data: Data) -> Tensor:
    """[num_edges]"""
    return data.edge_type >= given_sizes(data).num_relations


def without_derived(data: Data) -> Data:
    """`data` as it was before it got derived edges."""
    if "derived_kinds" not in data:
        return data
    nodes, relations = given_sizes(data)
    out = data.edge_subgraph(~is_derived(data))
    for key, value in out.to_dict().items():
        if key in ("derived_kinds", "derived_mask", "num_values"):
            del out[key]
        elif key in ("relation_names", "relation_labels"):
            out[key] = value[:relations]
        elif key == "node_attributes":
            out[key] = {name: cells[:nodes] for name, cells in value.items()}
        elif key == "node_type_names":
            out[key] = [name for name in value if name != VALUE_TYPE]
        elif key in ("x", "local_id") or key.startswith("node_"):
            out[key] = value.narrow_copy(0, 0, nodes) if torch.is_tensor(value) else value[:nodes]
    out.num_nodes, out.num_relations = nodes, relations
    return out
