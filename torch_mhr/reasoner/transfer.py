"""Moving a fitted run to another graph, without training."""

import copy
import logging
from dataclasses import asdict, replace

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary
from torch_mhr.errors import InputError
from torch_mhr.graph.index import Facts, invert, with_inverses
from torch_mhr.graph.triples import MASKS, all_triples
from torch_mhr.kge import Scorer
from torch_mhr.optim import seeded
from torch_mhr.segments import Segments, pick, weighted_sum
from torch_mhr.training.run import Run, visible_part
from torch_mhr.walk import MHRWalker

log = logging.getLogger("torch_mhr")


def _in_known_relations(run: Run, data: Data, names: Vocabulary) -> Data:
    """`data` with the run's relation ids, and all its masks."""
    rel = run.vocabulary.relation_map(names).to(data.edge_type.device)[data.edge_type]
    keep = (rel >= 0) & (rel < run.walker.num_relations)
    masks = {
        key: data[key] if key in data else torch.full_like(keep, key == MASKS[0]) for key in MASKS
    }
    if not (keep & masks["train_mask"]).any():
        raise InputError("the graph has none of the relations that this run was trained on")
    lost = masks["train_mask"] & ~keep
    if lost.any():
        example = names.relation_id(int(data.edge_type[lost][0]))
        message = "%d edges are not walked: the run never saw their relations, such as %r."
        log.warning(message, int(lost.sum()), example)
    # Held-out triples of unknown relations stay, under a relation of their own, to count as misses.
    rel, keep = rel.where(rel >= 0, run.vocabulary.num_relations), ~lost
    out = Data(
        edge_index=data.edge_index[:, keep],
        edge_type=rel[keep],
        fact_mask=masks["train_mask"][keep],
        num_nodes=data.num_nodes,
        num_relations=max(run.vocabulary.num_relations, int(rel[keep].max()) + 1),
        **{key: mask[keep] for key, mask in masks.items()},
    )
    return out.update({"node_type": data.node_type} if "node_type" in data else {})


def _peers(rows: Tensor, triples: Tensor, num_relations: int) -> tuple[Segments, Tensor]:
    """For each entity, the old rows whose mean stands for it: its own, or its siblings'.

    A new entity's siblings are the old ones that have the same relation to the same neighbour.
    """
    node, rel, neighbour = with_inverses(triples, num_relations)
    new = rows[node] < 0
    facts = Facts(triples, len(rows), num_relations)
    segments, sibling = facts.answers(neighbour[new], invert(rel[new], num_relations), 16)
    owner = torch.cat([torch.arange(len(rows), device=rows.device), segments.spread(node[new])])
    source = torch.cat([rows, rows[sibling]])
    owner, order = owner[source >= 0].sort(stable=True)
    return Segments.from_rows(owner, len(rows)), source[source >= 0][order]


def _moved(table: Tensor, peers: tuple[Segments, Tensor]) -> Tensor:
    segments, source = peers
    weight = pick(1 / segments.ptr.diff(), segments.row)
    return weighted_sum(table.detach(), segments, source, weight.to(table))


def moved_to(run: Run, data: Data) -> Run:
    names, old = Vocabulary.from_data(data), run.walker
    data = _in_known_relations(run, data.to(old.triples.device), names)
    rows = run.vocabulary.entity_map(names).to(old.triples.device)
    rows = rows.where(rows < old.num_nodes, -1)
    triples = all_triples(data)[:, data.train_mask]
    embedded = old.settings.entity_embeddings or run.scorer is not None
    strangers = (rows < 0)[triples[[0, 2]].unique()].float().mean()
    if embedded and strangers > 0.5:
        raise InputError(
            f"{float(strangers):.0%} of the graph's entities are new to this run, which uses "
            "entity embeddings; fit with --inductive to walk a new graph"
        )
    sizes = data.num_nodes, old.num_relations
    peers = _peers(rows, triples, sizes[1])

    with seeded("move"):
        walker = MHRWalker(
            visible_part(data, *sizes),
            exclude_relations=old.exclude_relations,
            twins=old.twin_pairs(),
            **asdict(old.settings),
        )
    weights = old.state_dict()
    if old.policy.node_emb is not None:
        table = old.policy.node_emb.weight.detach()
        weights["policy.node_emb.weight"] = torch.cat(
            [_moved(table, peers), table[old.num_nodes :]]
        )
    walker.load_state_dict(weights)

    scorer = None
    if run.scorer is not None:
        model = copy.deepcopy(run.scorer.model)
        for name, module in model.named_modules():
            by_entity = getattr(module, "num_embeddings", None) == model.num_nodes
            if isinstance(module, nn.Embedding) and by_entity and not name.startswith("rel"):
                module.weight = nn.Parameter(_moved(module.weight, peers), requires_grad=False)
                module.num_embeddings = sizes[0]
        model.num_nodes = sizes[0]
        scorer = Scorer(model, *sizes, copy=False)
        scorer.calibration = run.scorer.calibration

    own = run.vocabulary
    other = ["(other)"] * (data.num_relations - own.num_relations)
    vocabulary = replace(
        names,
        num_relations=data.num_relations,
        relation_names=[*map(own.relation_id, range(own.num_relations)), *other],
        relation_labels=[*map(own.relation_label, range(own.num_relations)), *other],
        inverse_names=own.inverse_names,
    )
    validation = "unseen" if strangers == 1 else "unknown"
    parts = walker.eval(), scorer, run.ranker, run.history, validation
    return Run(run.settings, data, vocabulary, *parts)
