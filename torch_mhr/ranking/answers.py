"""From a search's candidates to each query's scored answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_mhr.evaluation import Scores
from torch_mhr.modes import full_precision
from torch_mhr.ranking.ranker import Ranker, fixed_mix
from torch_mhr.search import Candidates
from torch_mhr.segments import (
    arange_like,
    locate,
    pick,
    segment_logsumexp,
    segment_max,
    segment_topk,
    where,
)
from torch_mhr.walk import MHRWalker

# The ranker rescores this many entities, and more for a query with many known answers, which
# tends to have many unknown ones too.
SHORTLIST, LONGEST_SHORTLIST = 128, 2048

Focus = Callable[[Tensor, Tensor], Tensor]
"""Maps queries' positions and entities to whether each is of special interest."""


@dataclass
class Answers:
    """The new answers to one chunk of queries, with their scores."""

    found: Candidates
    score: Tensor  # a log-probability
    declined: Tensor  # [queries]: whether NO_ANSWER beat every entity
    shortlist: Any = None  # with a ranker: the `Candidates` that it rescored
    inputs: Any = None  # their features
    context: Any = None  # and the queries'

    def top(self, k: int, among: Tensor | None = None) -> Tensor:
        """The positions of each query's best k answers, optionally among those in a mask."""
        index = arange_like(self.score) if among is None else where(among)
        score, query = pick(self.score, index), pick(self.found.query, index)
        return pick(index, segment_topk(score, query, len(self.declined), k))

    def scores(self) -> Scores:
        return Scores(self.found.part, self.score, self.found.query, self.found.node)


def focus_on(among: Tensor | None) -> Focus | None:
    """The entities in each query's row of `among`, [queries, k]."""
    if among is None:
        return None
    wanted = (arange_like(among)[:, None] << 32 | among).flatten().sort().values
    return lambda query, node: locate(wanted, query << 32 | node)[1]


class Answerer:
    """Answers queries by id with a frozen walker and, if there is one, a ranker."""

    def __init__(self, walker: MHRWalker, ranker: Ranker | None = None) -> None:
        self.walker, self.graph, self.ranker = walker, walker.graph, ranker

    def __call__(
        self,
        head: Tensor,
        rel: Tensor,
        *,
        focus: Focus | None = None,
        member: int | None = None,
        **searching: Any,
    ) -> Iterator[Answers]:
        """Yields the answers to one chunk of the queries at a time.

        Args:
            focus: Answers that get a shortlist of their own, besides the usual one.
            member: The one member of the ranker to use, instead of all.
            **searching: `beam_size`, `hide` and `also`, as for `MHRWalker.search`.
        """
        then = partial(self._answer, focus, member)
        return self.walker.search(head, rel, skip_known=True, then=then, **searching)

    def answer(
        self, head: Tensor, rel: Tensor, among: Tensor | None = None, **options: Any
    ) -> Iterator[Scores]:
        """The same, for `torch_mhr.evaluation`."""
        return map(Answers.scores, self(head, rel, focus=focus_on(among), **options))

    @full_precision()
    def _answer(self, focus: Focus | None, member: int | None, *chunk: Any) -> Answers:
        reached = Candidates.of(*chunk)
        found = reached.answers()
        answers = Answers(found, self.walker.pooled(found), torch.zeros_like(found.head).bool())
        if self.graph.sink is not None:
            nothing = reached.only(where(reached.node == self.graph.sink))
            best = pick(segment_max(answers.score, found.query, len(found.head)), nothing.query)
            answers.declined[nothing.query[self.walker.pooled(nothing) >= best]] = True
        if self.ranker is not None:
            self._rescore(answers, self.ranker, focus, member)
        return answers

    def _rescore(
        self, answers: Answers, ranker: Ranker, focus: Focus | None, member: int | None
    ) -> None:
        found, scorer = answers.found, self.walker.scorer
        head, rel, query, size = found.head, found.rel, found.query, len(found.head)
        opinion = torch.zeros_like(answers.score)
        if scorer is not None:
            opinion = scorer.calibration[0] * scorer.pairs(head, rel, found.segments, found.node)
        answers.score = prior = fixed_mix(answers.score, opinion)

        known = found.graph.count(head, rel, arange_like(head))
        length = (SHORTLIST + known // 2).clamp(max=LONGEST_SHORTLIST)
        usual = chosen = segment_topk(prior, query, size, length)
        if focus is not None:
            wanted = focus(query + found.part.start, found.node)
            chosen = torch.cat([usual, answers.top(LONGEST_SHORTLIST, wanted)])
        chosen = chosen.unique()
        answers.shortlist = shortlist = found.only(chosen)
        answers.inputs, row = ranker.inputs(shortlist, scorer), shortlist.query
        scores = ranker(answers.inputs, pick(rel, row))
        score = scores.mean(1) if member is None else scores[:, member]
        score = score - pick(segment_logsumexp(score, row, size), row)

        # Entities off the shortlist follow it, in the order of the fixed mix.
        last = -segment_max(-score, row, size)
        cut = -segment_max(-pick(prior, usual), pick(query, usual), size)
        answers.score = (prior + pick(last - cut - 0.01, query)).index_copy_(0, chosen, score)
        answers.context = ranker.context(shortlist, answers.inputs)

    @torch.no_grad()
    @full_precision()
    def probability(self, answers: Answers, index: Tensor, swept: bool = False) -> Tensor | None:
        """The calibrated probabilities of some answers; None without a ranker."""
        if self.ranker is None:
            return None
        score, query = pick(answers.score, index), pick(answers.found.query, index)
        return self.ranker.calibrator(score, query, answers.context, answers.found.rel, swept)
