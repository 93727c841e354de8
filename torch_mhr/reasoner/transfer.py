"""Moving a fitted run to another graph, without training."""

import copy
import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary
from torch_mhr.derived.derivation import Derivation
from torch_mhr.errors import InputError
from torch_mhr.graph.derived import without_derived
from torch_mhr.graph.index import TripleSet, invert, with_inverses
from torch_mhr.graph.triples import MASKS, all_triples
from torch_mhr.kge import Scorer
from torch_mhr.nn import EntityEncoder
from torch_mhr.reasoner.rederiving import derived_again, same_values
from torch_mhr.run import Model, Run, cell_lists, graph_tensors, visible_part
from torch_mhr.segments import Segments, pick, weighted_sum

log = logging.getLogger("torch_mhr")


def walked(run: Run) -> Data:
    """The run's graph, with the facts that `fit` itself held out among its training edges."""
    data = run.named_data()
    data.train_mask = data.fact_mask
    for key in MASKS[1:]:
        data[key] = data[key] & ~data.fact_mask
    return data


def _in_known_relations(run: Run, data: Data, names: Vocabulary) -> Data:
    """`data` with the run's relation ids, and all its masks."""
    rel = run.vocabulary.relation_map(names).to(data.edge_type.device)[data.edge_type]
    keep = (rel >= 0) & (rel < run.model.walker.given.num_relations)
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
    return Data(
        edge_index=data.edge_index[:, keep],
        edge_type=rel[keep],
        fact_mask=masks["train_mask"][keep],
        num_nodes=data.num_nodes,
        num_relations=max(run.vocabulary.num_relations, int(rel[keep].max()) + 1),
        **{key: mask[keep] for key, mask in masks.items()},
        **({"edge_cells": data.edge_cells[keep]} if "edge_cells" in data else {}),
    )


def _peers(rows: Tensor, triples: Tensor, num_relations: int) -> tuple[Segments, Tensor]:
    """For each entity, the old rows whose mean stands for it: its own, or its siblings'.

    A new entity's siblings are the old ones that have the same relation to the same neighbour.
    """
    node, rel, neighbour = with_inverses(triples, num_relations)
    new = rows[node] < 0
    facts = TripleSet(triples, len(rows), num_relations)
    segments, sibling = facts.answers(neighbour[new], invert(rel[new], num_relations), 16)
    owner = torch.cat([torch.arange(len(rows), device=rows.device), segments.spread(node[new])])
    source = torch.cat([rows, rows[sibling]])
    owner, order = owner[source >= 0].sort(stable=True)
    return Segments.from_rows(owner, len(rows)), source[source >= 0][order]


def _moved(table: Tensor, peers: tuple[Segments, Tensor]) -> Tensor:
    segments, source = peers
    weight = pick(1 / segments.ptr.diff(), segments.row)
    return weighted_sum(table.detach(), segments, source, weight.to(table))


def _inherited(names: Vocabulary, old: Vocabulary, rows: Tensor, triples: Tensor) -> Vocabulary:
    """`names`, with the display names and types that only `old` has for the same entities."""
    found, every = rows.tolist(), range(names.num_entities)
    if old.entity_types is not None and names.entity_types is None:
        # A new entity takes the type that is commonest in its place in one of its relations.
        kinds = rows.new_tensor(old.entity_types)[rows].where(rows >= 0, -1)
        node, rel, _ = with_inverses(triples, int(triples[1].max()) + 1)
        votes = rows.new_zeros(int(rel.max()) + 1, max(old.entity_types) + 1)
        votes.index_put_(
            (rel, kinds[node].clamp(min=0)), (kinds[node] >= 0).long(), accumulate=True
        )
        guess = torch.zeros_like(kinds).scatter_(0, node, votes.argmax(1)[rel])
        types = kinds.where(kinds >= 0, guess).tolist()
        names = replace(names, entity_types=types, type_names=old.type_names)
    if old.entity_labels is None:
        return names
    bare = replace(names, entity_labels=None)
    labels = [names.entity_label(n) for n in every]
    for n in every:
        if found[n] >= 0 and labels[n] == bare.entity_label(n):
            labels[n] = old.entity_labels[found[n]]
    return replace(names, entity_labels=labels)


def _chosen(run: Run, held_out: Tensor, final: bool) -> tuple[Model, Tensor]:
    """The weights to move, and the hashes of what they were fitted on.

    Those that saw all of the user's facts are the better, unless the new graph holds out some.
    """
    if run.seen is not None:
        return run.model, run.seen
    data, hashes = run.data, run.vocabulary.hashes(all_triples(run.data))
    seen = data.train_mask | (data.val_mask & (run.model.ranker is not None))
    if final and run.final and not torch.isin(held_out, hashes[data.fact_mask & ~seen]).any():
        return run.final, hashes[seen | data.fact_mask]
    return run.model, hashes[seen]


def _moved_model(
    model: Model, data: Data, rows: Tensor, renumbered: bool, derivation: Derivation | None
) -> Model:
    (old, ranker), given = model, model.walker.given._replace(num_nodes=data.num_nodes)
    walker, sizes = old.on(all_triples(data)[:, data.train_mask]), given
    if derivation is not None:
        sizes, walker.derived = derivation.sizes, derivation.triples.to(rows.device)
    walker.data, walker.given = visible_part(data, given, derivation), given
    walker.num_nodes = sizes.num_nodes
    encoder: Any = old.policy.encoder
    own = {"encoder": old.policy.own_parts().get("encoder"), **(ranker.features if ranker else {})}
    for name, part in own.items():
        if renumbered and part is not None and not getattr(part, "inductive", False):
            raise InputError(
                f"your own {name} may hold the entities of the old graph by number, and this graph "
                "numbers them otherwise; if it does not, set its attribute inductive to True"
            )
    embedded = isinstance(encoder, EntityEncoder) and encoder.node_emb is not None
    strangers = (rows < 0)[walker.triples[[0, 2]].unique()].float().mean()
    if (embedded or old.scorer is not None) and strangers > 0.5:
        raise InputError(
            f"{float(strangers):.0%} of the graph's entities are new to this run, which uses "
            "entity embeddings; fit with --inductive to walk a new graph"
        )

    def move(table: nn.Embedding, size: int, rows: Tensor) -> None:
        peers = _peers(rows.where(rows < size, -1), walker.triples, sizes.num_relations)
        weight = torch.cat([_moved(table.weight, peers), table.weight.detach()[size:]])
        table.weight, table.num_embeddings = (
            nn.Parameter(weight, table.weight.requires_grad),
            len(weight),
        )

    if embedded:
        walker.policy = copy.deepcopy(old.policy)
        move(walker.policy.encoder.node_emb, old.num_nodes, rows)  # type: ignore[arg-type]
    if old.scorer is not None:
        kge = copy.deepcopy(old.scorer.model)
        for name, module in kge.named_modules():
            by_entity = getattr(module, "num_embeddings", None) == kge.num_nodes
            if isinstance(module, nn.Embedding) and by_entity and not name.startswith("rel"):
                move(module, kge.num_nodes, rows[: given.num_nodes])
        kge.num_nodes = given.num_nodes
        walker.scorer = Scorer(kge, *sizes, copy=False, known=given)
        walker.scorer.calibration = old.scorer.calibration
    if derivation is not None and ranker is not None and ranker.feature_scores is not None:
        ranker = copy.deepcopy(ranker)
        (reader := ranker.feature_scores.scorer.model).read(derivation.inputs())
        ranker.feature_scores.use(reader)
    return Model(walker, ranker)


def moved_to(run: Run, data: Data, final: bool = True, text_model: Any = None) -> Run:
    """`run` on `data`. Unless `final`, with weights that saw none of its own held-out triples."""
    whole = without_derived(data)
    names, own, device = Vocabulary.from_data(whole), run.vocabulary, run.data.edge_type.device
    data = _in_known_relations(
        run, Data(**graph_tensors(whole), num_nodes=whole.num_nodes).to(device), names
    )
    data.update(cell_lists(whole))
    rows, triples = own.entity_map(names).to(device), all_triples(data)
    other = ["(other)"] * (data.num_relations - own.num_relations)
    vocabulary = replace(
        _inherited(names, own, rows, triples),
        num_relations=data.num_relations,
        relation_names=[*map(own.relation_id, range(own.num_relations)), *other],
        relation_labels=[*map(own.relation_label, range(own.num_relations)), *other],
        inverse_names=own.inverse_names,
    )
    if vocabulary.entity_types is not None:
        data.node_type = rows.new_tensor(vocabulary.entity_types)
    model, seen = _chosen(run, vocabulary.hashes(triples[:, ~data.train_mask]), final)
    renumbered = rows.tolist() != list(range(own.num_entities))
    rows, derivation = rows.where(rows < model.walker.given.num_nodes, -1), None
    if run.derivation is not None:
        derivation = derived_again(run, whole, vocabulary, rows.cpu(), text_model)
        rows = torch.cat([rows, same_values(run.derivation, derivation).to(device)])
    model = _moved_model(model, data, rows, renumbered, derivation)
    kept = run.history, run.held_out
    return Run(run.settings, data, vocabulary, model, *kept, seen=seen, derivation=derivation)
