"""Evaluating a run on a split, so that nothing it was fitted on can raise a metric."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_mhr.data import split_triples
from torch_mhr.errors import InputError
from torch_mhr.evaluation import Answering, answerable, both_ways, first_copies
from torch_mhr.explain.results import Evaluation
from torch_mhr.graph.index import TripleSet, directed_relations
from torch_mhr.graph.triples import all_triples, degrees
from torch_mhr.metrics import by_direction, mrr_intervals
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.ranker import FOLDS, fold_of
from torch_mhr.ranking.votes import BASELINES
from torch_mhr.reasoner.backtest import Backtest
from torch_mhr.reasoner.engine import Engine
from torch_mhr.reasoner.exporting import named_triples
from torch_mhr.settings import check_choice

_SPLITS = {"test": ["test"], "valid": ["val"], "val": ["val"], "valid+test": ["val", "test"]}


def _summary(ranks: Tensor) -> dict[str, Any]:
    """`by_direction`, with an interval beside each MRR."""
    intervals = mrr_intervals(ranks.reshape(2, -1))
    return {
        side: {"mrr": metrics["mrr"], "mrr_interval": interval, **metrics}
        for (side, metrics), interval in zip(
            by_direction(ranks.flatten()).items(), intervals, strict=True
        )
    }


def _fair(engine: Engine, names: list[str], triples: Tensor, notes: list[str]) -> Tensor:
    """Which of a split's triples the run was not fitted on, and was meant to learn."""
    data, run = engine.run.data, engine.run
    fitted = data.train_mask
    if run.model.ranker is not None and run.seen is None and "val" not in names:
        fitted = fitted | data.val_mask
    seen = TripleSet(all_triples(data)[:, fitted], data.num_nodes, data.num_relations).has(*triples)
    if run.seen is not None:
        seen |= torch.isin(engine.vocabulary.hashes(triples), run.seen)
    if seen.any():
        notes.append(f"Left out: {int(seen.sum()):,} triples that the run was also fitted on.")
    if engine.learned:
        seen |= ~torch.isin(triples[1], engine.ids(engine.learned))
    if seen.all():
        raise InputError(
            " ".join([f"the graph has no {' or '.join(names)} triples to evaluate.", *notes])
        )
    return ~seen


@torch.no_grad()
def evaluate(engine: Engine, split: str, part: str, beam_size: int | None) -> Evaluation:
    check_choice("split", split, _SPLITS)
    check_choice("part", part, ("all", "walker", "scorer"))
    run, data, names, notes = engine.run, engine.run.data, _SPLITS[split], list[str]()
    walker = run.model.walker
    ranker = run.model.ranker
    if part == "scorer" and walker.scorer is None and not (ranker and ranker.feature_scores):
        raise InputError("this run has no scorer")
    triples = torch.cat([split_triples(data, name) for name in names], dim=1)
    counted, negatives = _fair(engine, names, triples, notes), None
    if all(f"{name}_neg" in data for name in names):
        negatives = torch.cat([data[f"{name}_neg"] for name in names], 1)[:, counted]
    else:
        counted &= first_copies(triples)
    triples = triples[:, counted]
    known, relation = engine.triple_set(all_triples(data)), triples[1].clone()
    seen = degrees(torch.cat([walker.triples, walker.derived], dim=1), data.num_nodes) > 0
    # A relation that the run never saw must not pass for a derived one.
    triples[1] += walker.num_relations * (relation >= engine.sizes.num_relations)
    if lost := int((~answerable(triples, walker.num_relations, seen, negatives is None)).sum()):
        notes.append(f"Unanswerable: {lost:,} queries with unseen names.")

    stated = engine.modelled(all_triples(data))
    answerer = Answerer(engine.evaluator.walker, None if part == "walker" else ranker, stated)
    if answerer.left_out is not None and (idle := int(answerer.left_out.sum())):
        notes.append(f"Not ranked: {idle:,} entities that are in no triple of any split.")
    tops = Backtest(answerer, engine.modelled(triples), beam_size)
    answer = partial(answerer.answer, beam_size=beam_size)
    everything = torch.ones_like(triples[0], dtype=torch.bool)
    groups: list[tuple[Tensor, Answering]] = [(everything, tops if negatives is None else answer)]
    if part == "scorer":
        groups = [(everything, answerer.by_scorers)]
    elif answerer.ranker is not None and "val" in names and run.seen is None:
        notes.append("Each triple is ranked by the part of the ranker that was not fitted on it.")
        groups = [(fold_of(triples) == n, partial(answer, member=n)) for n in range(FOLDS)]
    ranks = torch.empty(2, triples.size(1), device=triples.device)
    for own, answering in groups:
        against = None if negatives is None else negatives[:, own]
        ranks[:, own] = both_ways(answering, triples[:, own], known, seen, against).view(2, -1)

    result: dict[str, Any] = _summary(ranks)
    result["baselines"] = {
        name: _summary(both_ways(partial(each, answerer.graph), triples, known, seen, negatives))
        for name, each in BASELINES.items()
    }
    result["protocol"] = {
        "split": split,
        "part": part,
        "ranking": "filtered by train, valid and test after the search"
        if negatives is None
        else f"against {negatives.size(2)} given negatives",
        "ties": "ties take the mean rank",
        "unreached": "a miss" if negatives is None else "ties with the unreached negatives",
        "beam_size": beam_size or walker.settings.beam_size,
        "notes": notes,
    }
    if tops.queries and (answerer.ranker is not None or walker.settings.no_answer):
        result["top_answers"] = tops.top_answers()
    if tops.queries and answerer.ranker is not None and run.held_out[0]:
        learned = engine.learned or list(range(engine.sizes.num_relations))
        relations = directed_relations(learned, walker.num_relations, ranks.device)
        share = sum(int(data[f"{name}_mask"].sum()) for name in names) / run.held_out[0]
        if run.seen is not None:  # another graph may be of another size
            rate = answerer.ranker.calibrator.rate[relations] * answerer.graph.rel_size[relations]
            share = 2 * triples.size(1) / float(rate.sum())
        result["backtest"] = tops.bands(relations, share, sum(run.held_out) / run.held_out[0])
    table = named_triples(engine, torch.stack([triples[0], relation, triples[2]]), labels=True)
    table["tail_rank"], table["head_rank"] = ranks.cpu().numpy()
    relation, order = relation.sort()
    relations, counts = relation.unique_consecutive(return_counts=True)
    parts = ranks[:, order].cpu().split(counts.tolist(), dim=1)
    result["relations"] = {
        str(engine.vocabulary.relation_id(number)): _summary(own)
        for number, own in zip(relations.tolist(), parts, strict=True)
    }
    evaluation = Evaluation(result)
    evaluation.ranks = table
    return evaluation
