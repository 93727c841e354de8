"""Evaluating a run on a split, so that nothing it was fitted on can raise a metric."""

from typing import Any

import torch
from torch import Tensor

from torch_mhr.data import split_triples
from torch_mhr.errors import InputError
from torch_mhr.explain.results import Evaluation
from torch_mhr.graph.index import Facts, with_inverses
from torch_mhr.graph.triples import all_triples, degrees
from torch_mhr.metrics import by_direction
from torch_mhr.ranking import evaluation
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.ranker import FOLDS, fold_of
from torch_mhr.reasoner.engine import Engine
from torch_mhr.segments import Segments, where
from torch_mhr.settings import check_choice
from torch_mhr.training.run import within

_SPLITS = {"test": ["test"], "valid": ["val"], "val": ["val"], "valid+test": ["val", "test"]}
_NEGATIVES_AT_ONCE = 2048


class _Evaluator:
    """Ranks directed triples, [3, n], with the whole reasoner or one part of it."""

    def __init__(self, engine: Engine, part: str, beam_size: int | None) -> None:
        check_choice("part", part, ("all", "walker", "scorer"))
        self.engine, self.beam_size, self.answerer = engine, beam_size, engine.evaluator
        if part != "all":
            self.answerer = Answerer(self.answerer.walker, node_type=self.answerer.node_type)
        if part == "scorer" and engine.run.scorer is None:
            raise InputError("this run has no scorer")
        self.scorer = engine.run.scorer if part == "scorer" else None
        self.outcomes: list[evaluation.Outcome] = []

    def filtered(self, triples: Tensor, known: Facts, split: Facts, member: int | None) -> Tensor:
        if self.scorer is not None:
            return self.scorer.ranks(triples, known)
        outcome = evaluation.rank_triples(
            self.answerer, triples, known, self.beam_size, member, split
        )
        self.outcomes.append(outcome)
        return outcome.ranks

    def against(self, triples: Tensor, negatives: Tensor, member: int | None) -> Tensor:
        ranks = []
        size = _NEGATIVES_AT_ONCE
        for (head, rel, tail), others in zip(
            triples.split(size, 1), negatives.split(size), strict=True
        ):
            nodes = torch.cat([tail[:, None], others.long()], dim=1)
            if self.scorer is None:
                options = self.beam_size, member
                scores = evaluation.scores_of(self.answerer, head, rel, nodes, *options)
            else:
                unseen = nodes >= self.scorer.num_nodes
                segments = Segments.from_counts(torch.full_like(head, nodes.size(1)))
                scores = self.scorer.pairs(
                    head, rel, segments, nodes.masked_fill(unseen, 0).view(-1)
                )
                scores = scores.view_as(nodes).masked_fill(unseen, -torch.inf)
            ranks.append(evaluation.rank_against(scores))
        return torch.cat(ranks)


def _fair_triples(engine: Engine, names: list[str], notes: list[str]) -> tuple[Tensor, Tensor]:
    """A split's triples, and which of them count."""
    data, run = engine.run.data, engine.run
    triples = torch.cat([split_triples(data, name) for name in names], dim=1)
    fitted = data.train_mask
    if run.ranker is not None and run.validation != "unseen" and "val" not in names:
        fitted = fitted | data.val_mask
    seen = Facts(all_triples(data)[:, fitted], data.num_nodes, data.num_relations).has(*triples)
    if seen.any():
        notes.append(f"Left out: {int(seen.sum()):,} triples that the run was also fitted on.")
    if engine.learned:
        seen |= ~torch.isin(triples[1], engine.ids(engine.learned))
    if seen.all():
        raise InputError(f"the graph has no {' or '.join(names)} triples to evaluate")
    return triples, ~seen


@torch.no_grad()
def evaluate(engine: Engine, split: str, part: str, beam_size: int | None) -> Evaluation:
    check_choice("split", split, _SPLITS)
    run, data, names = engine.run, engine.run.data, _SPLITS[split]
    evaluator, notes = _Evaluator(engine, part, beam_size), list[str]()
    triples, counted = _fair_triples(engine, names, notes)
    triples = triples[:, counted]
    negatives = None
    if all(f"{name}_neg" in data for name in names):
        negatives = torch.cat([data[f"{name}_neg"] for name in names], 1)[:, counted].flatten(0, 1)

    queries = with_inverses(triples, engine.sizes[1])
    trained = degrees(run.walker.triples, data.num_nodes) > 0
    usable = (within(triples, data.num_nodes, engine.sizes[1])).repeat(2) & trained[queries[0]]
    if negatives is None:
        usable &= trained[queries[2]]
        ranks = torch.full_like(usable, torch.inf, dtype=torch.float)
    else:  # with no path to anything, the answer ties with all its negatives
        ranks = torch.full_like(usable, 1 + negatives.size(1) / 2, dtype=torch.float)
    if not usable.all():
        notes.append(f"Unanswerable: {int((~usable).sum()):,} queries with unseen names.")

    groups: list[tuple[Tensor, int | None]] = [(usable, None)]
    if evaluator.answerer.ranker is not None and "val" in names and run.validation != "unseen":
        if run.validation == "unknown":
            raise InputError("the ranker may have been fitted on these validation triples")
        notes.append("Each triple is ranked by the part of the ranker that was not fitted on it.")
        groups = [(usable & (fold_of(queries) == fold), fold) for fold in range(FOLDS)]
    known, own = engine.facts(all_triples(data)), engine.facts(triples)
    for mask, member in groups:
        index = where(mask)
        if len(index) and negatives is None:
            ranks[index] = evaluator.filtered(queries[:, index], known, own, member)
        elif len(index) and negatives is not None:
            ranks[index] = evaluator.against(queries[:, index], negatives[index], member)

    result: dict[str, Any] = {**by_direction(ranks)}
    result["protocol"] = {
        "split": split,
        "part": part,
        "ranking": "filtered by train, valid and test after the search"
        if negatives is None
        else f"against {negatives.size(1)} given negatives",
        "ties": "ties take the mean rank",
        "unreached": "a miss" if negatives is None else "ties with the unreached negatives",
        "beam_size": beam_size or run.walker.settings.beam_size,
        "notes": notes,
    }
    calibrated = evaluator.answerer.ranker is not None
    if evaluator.outcomes and len(groups) == 1 and (calibrated or run.walker.settings.no_answer):
        result["top_answers"] = evaluation.abstention(evaluator.outcomes, calibrated)
    relation, order = triples[1].sort()
    relations, counts = relation.unique_consecutive(return_counts=True)
    parts = ranks.view(2, -1)[:, order].cpu().split(counts.tolist(), dim=1)
    result["relations"] = {
        str(engine.vocabulary.relation_id(number)): by_direction(own.flatten())
        for number, own in zip(relations.tolist(), parts, strict=True)
    }
    return Evaluation(result)
