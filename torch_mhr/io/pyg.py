"""PyG's graphs and PyKEEN's triples as plain graphs, with built-in inverses folded away."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import is_undirected

from torch_mhr.errors import InputError
from torch_mhr.graph.derived import VALUE_TYPE
from torch_mhr.graph.features import FEATURES, check_features, take_features
from torch_mhr.graph.triples import (
    MASKS,
    all_triples,
    checked_count,
    checked_ids,
    from_splits,
    from_triples,
    log,
    triple_keys,
    validated,
)


def _label_key(store: Any) -> str | None:
    """The ``key`` under which ``RandomLinkSplit`` left its labels, beside ``<key>_index``."""
    named = [name.removesuffix("_index") for name in store.to_dict() if name.endswith("_index")]
    keys = (key for key in named if key in store or key.endswith("edge_label"))
    return next((key for key in keys if not key.startswith("neg_")), None)


def from_data(source: Data, argument: str) -> Data:
    if "edge_type" not in source and "edge_reltype" in source:
        raise InputError(f"{argument} is an OGB graph without its splits; pass the dataset itself")
    if _label_key(source) and argument in ("val", "test"):
        raise InputError(
            f"{argument} comes from RandomLinkSplit, which drops the relations of held-out edges; "
            "mark the splits with train_mask, val_mask and test_mask instead"
        )
    if "train_edge_index" in source:
        return _from_split_attributes(source, argument)
    _check_not_summed(source, argument)
    data = validated(source, argument)
    return _fold_odd_relations(data, argument) if "train_idx" in source else data


def _check_not_summed(source: Data, argument: str) -> None:
    """``ToUndirected`` leaves each pair once, sorted and mirrored, with its relations added up."""
    stated = source.to_dict()
    ends, kinds = stated.get("edge_index"), stated.get("edge_type")
    if not (isinstance(ends, Tensor) and isinstance(kinds, Tensor) and kinds.numel()):
        return
    if ends.shape != (2, *kinds.shape) or not (_pairs(ends.long()).diff() > 0).all():
        return
    if not is_undirected(ends.long().clamp(min=0), kinds):
        return
    count = stated.get("num_relations") or len(stated.get("relation_names", ()))
    cause = "ToUndirected, which adds up the relation ids of edges that join the same pair"
    advice = "pass the graph from before it, as the walker adds inverse edges itself"
    used = len(kinds.unique())
    if (kinds.max() >= count) if count else (1 < used <= kinds.max()):
        also = "" if count else " (if edge_type is right, set num_relations)"
        raise InputError(f"{argument}.edge_type seems to have been through {cause}; {advice}{also}")
    if not count and kinds.max() > 0:
        log.warning("If %s has been through %s, %s.", argument, cause, advice)


def _from_split_attributes(source: Data, argument: str) -> Data:
    """``RelLinkPredDataset``: its ``edge_index`` is the training split plus its inverses."""
    splits = {}
    for prefix, split in (("train", "train"), ("valid", "val"), ("val", "val"), ("test", "test")):
        if f"{prefix}_edge_index" in source:
            name = f"{argument}.{prefix}_edge"
            ends = checked_ids(source[f"{prefix}_edge_index"], f"{name}_index", 2, "n")
            kinds = getattr(source, f"{prefix}_edge_type", None)
            kinds = checked_ids(kinds, f"{name}_type", ends.size(1))
            splits[split] = torch.stack([ends[0], kinds, ends[1]])
    stated = source.to_dict()
    names = "num_nodes", "node_names", "relation_names"
    kept = {key: stated.get(key) for key in (*names, *FEATURES)}
    data = validated(from_splits(splits, **kept), argument)
    forward = splits["train"][1]
    if "edge_type" in source and source.edge_type.numel() == 2 * len(forward) > 0:
        offsets = (source.edge_type[len(forward) :] - forward).unique()
        if len(offsets) == 1 and offsets >= data.num_relations:
            data.num_relations = int(offsets)
            data.inverse_names = {str(r + int(offsets)): r for r in range(int(offsets))}
            log.info("%s: folded %d inverse relations.", argument, data.num_relations)
    return data


def _fold_odd_relations(data: Data, argument: str) -> Data:
    """``Entities``: relation 2r + 1 is the inverse of 2r."""
    triples = all_triples(data)
    even = data.edge_type % 2 == 0
    flipped = triples[:, ~even].flip(0)
    flipped[1] -= 1
    forward, backward = (
        np.sort(triple_keys(part, data.num_nodes, data.num_relations))
        for part in (triples[:, even], flipped)
    )
    if "train_mask" in data or "inverse_names" in data or not np.array_equal(forward, backward):
        return data
    names = getattr(data, "relation_names", None) or list(range(data.num_relations))
    data = data.edge_subgraph(even)
    data.edge_type = data.edge_type // 2
    data.relation_names, data.num_relations = names[::2], len(names[::2])
    data.inverse_names = {str(name): r for r, name in enumerate(names[1::2])}
    log.info("%s: folded %d inverse relations.", argument, len(data.inverse_names))
    return data


def source_relations(graph: Data, source: Data) -> list[list[int]]:
    """The ids in ``source`` of ``graph``'s relations, then of their inverses if folded."""
    own = list(range(graph.num_relations))
    if "inverse_names" not in graph or "inverse_names" in source:
        return [own]
    inverses = {relation: int(name) for name, relation in graph.inverse_names.items()}
    return [graph.relation_names if "relation_names" in graph else own, [inverses[r] for r in own]]


def from_hetero(source: HeteroData, argument: str) -> Data:
    """Each edge type becomes a relation, and the node types are numbered one after another."""
    ends = {
        kind: checked_ids(store.edge_index, f"{argument}[{kind}].edge_index", 2, "num_edges")
        for kind, store in source.edge_items()
        if "edge_index" in store
    }
    if not ends:
        raise InputError(f"{argument} is empty: none of its edge types has an edge_index")
    held = {kind: _stated_edges(source, kind, argument) for kind in ends}
    sizes = _type_sizes(source, [*ends.items(), *held.items()], argument)
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    inverses = _reversed_types(ends, argument)
    kinds = [kind for kind in ends if kind not in inverses]
    kinds.sort(key=lambda kind: "derived" in source[kind])
    uses = Counter(kind[1] for kind in ends)
    names = {kind: kind[1] if uses[kind[1]] == 1 else "__".join(kind) for kind in ends}

    parts = []
    has_masks = any(key in source[kind] for kind in kinds for key in MASKS)
    for relation, kind in enumerate(kinds):
        head, tail = held[kind][0] + starts[kind[0]], held[kind][1] + starts[kind[2]]
        part = from_triples(torch.stack([head, torch.full_like(head, relation), tail]))
        if has_masks:
            masks = {key: source[kind][key] for key in MASKS if key in source[kind]}
            part.update(masks or {"train_mask": torch.ones_like(head, dtype=torch.bool)})
        parts.append(validated(part, f"{argument}[{kind}]"))

    data = from_triples(
        torch.cat([all_triples(part) for part in parts], dim=1),
        **{key: torch.cat([part[key] for part in parts]) for key in MASKS if has_masks},
        **typed_nodes(sizes, parts[0].edge_index.device),
        relation_names=[names[kind] for kind in kinds],
        inverse_names={names[kind]: kinds.index(of) for kind, of in inverses.items()} or None,
    )
    stores = dict(source.node_items())
    if any("node_names" in store for store in stores.values()):
        data.node_names = [
            name if isinstance(name, int) else str(name)
            for kind, size in sizes.items()
            for name in stores.get(kind, {}).get("node_names", range(size))
        ]
    for kind, store in stores.items():
        own = Data(num_nodes=sizes[kind], **{key: store[key] for key in FEATURES if key in store})
        check_features(own, f"{argument}[{kind!r}]")
        take_features(data, own, torch.arange(sizes[kind]) + starts[kind])
    if derived := [source[kind].derived for kind in kinds if "derived" in source[kind]]:
        data.derived_kinds, data.num_values = derived, sizes.get(VALUE_TYPE, 0)
    data = validated(data, argument)
    if "train_idx" in source:
        return _fold_odd_relations(data, argument)
    return data


def typed_nodes(sizes: dict[str, int], device: torch.device | None = None) -> dict[str, Any]:
    """The attributes of a graph whose types take consecutive runs of ids."""
    counts = torch.tensor(list(sizes.values()), device=device)
    return {
        "num_nodes": sum(sizes.values()),
        "node_type": torch.repeat_interleave(counts),
        "node_type_names": list(sizes),
        "local_id": torch.cat([torch.arange(size, device=device) for size in sizes.values()]),
    }


def _stated_edges(source: HeteroData, kind: tuple[str, str, str], argument: str) -> Tensor:
    """``[2, n]``: the edges of one type that belong to this argument.

    After ``RandomLinkSplit``, the ``edge_index`` of a held-out split repeats the training edges,
    and its own are the positive ones among ``edge_label_index``.
    """
    store = source[kind]
    edges = store.edge_index.long()
    key = _label_key(store)
    if key is None:
        was_split = any(map(_label_key, source.edge_stores))
        return edges[:, :0] if was_split and argument in ("val", "test") else edges
    labelled = checked_ids(store[f"{key}_index"], f"{argument}[{kind}].{key}_index", 2, "n")
    if key in store and not key.startswith("pos_"):
        labelled = labelled[:, store[key] > 0]
    if argument in ("val", "test"):
        return labelled
    if argument != "train":
        return edges
    return torch.cat([edges, labelled[:, ~torch.isin(_pairs(labelled), _pairs(edges))]], dim=1)


def _pairs(edges: Tensor) -> Tensor:
    return edges[0] << 32 | edges[1]


def _type_sizes(source: HeteroData, edges: list[tuple], argument: str) -> dict[str, int]:
    stated = {
        kind: len(store.node_names) if "node_names" in store else store.num_nodes
        for kind, store in source.node_items()
        if "node_names" in store or store.can_infer_num_nodes
    }
    sizes = dict.fromkeys(sorted(source.node_types, key=VALUE_TYPE.__eq__), 0) | stated
    for kind, ends in edges:
        for node, ids in zip(kind[::2], ends, strict=True):
            name = f"{argument}[{kind}].edge_index"
            size = checked_count(ids, name, stated.get(node), f"the number of {node!r} nodes")
            sizes[node] = max(sizes.get(node, 0), size)
    return sizes


def _reversed_types(ends: dict[tuple, Tensor], argument: str) -> dict[tuple, tuple]:
    """The ``rev_`` edge types that mirror another type, each with that type."""
    found = {}
    for kind, edges in ends.items():
        forward = (kind[2], kind[1].removeprefix("rev_"), kind[0])
        if not kind[1].startswith("rev_") or forward not in ends or forward[1].startswith("rev_"):
            continue
        own, mirrored = _pairs(edges.flip(0)), _pairs(ends[forward])
        extra = int((~torch.isin(own, mirrored)).sum())
        if extra and not torch.isin(mirrored, own).all():
            continue  # it states facts of its own
        found[kind] = forward
        if extra:  # a split took edges from the forward type alone
            log.warning(
                "%s: dropped %d edges of %s, which would leak the edges held out of %s.",
                *(argument, extra, kind, forward),
            )
    if found:
        log.info("%s: folded %d inverse relations.", argument, len(found))
    return found


def from_factory(source: Any, argument: str) -> Data:
    """PyKEEN's ``TriplesFactory``, whose ``num_relations`` counts inverses that it never stores."""
    triples = checked_ids(source.mapped_triples, f"{argument}.mapped_triples", "n", 3)
    counts = {
        "node": getattr(source, "num_entities", None),
        "relation": getattr(source, "real_num_relations", None),
    }
    names = {}
    for key, attribute in (("node", "entity_to_id"), ("relation", "relation_to_id")):
        if ids := getattr(source, attribute, None):
            labels = {index: str(name) for name, index in ids.items()}
            size = counts[key] = max(counts[key] or 0, max(labels) + 1)
            names[f"{key}_names"] = [labels.get(index, str(index)) for index in range(size)]
    data = from_triples(
        triples.t(), num_nodes=counts["node"], num_relations=counts["relation"], **names
    )
    return validated(data, argument)
