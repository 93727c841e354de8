"""From a search's candidates to each query's scored answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.evaluation import Scores
from torch_mhr.modes import full_precision
from torch_mhr.ranking.ranker import Ranker, fixed_mix
from torch_mhr.ranking.votes import most_popular
from torch_mhr.search import Candidates
from torch_mhr.search.routes import hops_to
from torch_mhr.segments import (
    Segments,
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
POPULAR = 32
_WORTH_A_SWEEP = 0.004  # an answer's share of its relation's triples
_MISSED = -10.0  # less its hops, stands for the log-probability of one that the beam missed
MOST_EDGES_TO_SWEEP = 300_000
"""On a larger graph, looking for paths that the beam missed would cost more than the search."""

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
    listed: Any = None  # and their scores
    context: Any = None  # what the calibrators see of each query, once they are asked
    newcomers: Any = None  # and whether the calibrators for an entity with no edges answer it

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
    """Answers queries by id with a frozen walker and, if there is one, a ranker.

    Args:
        judged: The triples that answers are checked against. An entity with no facts is then an
            answer only if they name it: of another, they cannot say whether it is right.
    """

    def __init__(
        self, walker: MHRWalker, ranker: Ranker | None = None, judged: Tensor | None = None
    ) -> None:
        self.walker, self.graph, self.ranker = walker, walker.graph, ranker
        self.left_out = None
        if judged is not None and self.graph.bare is not None:
            self.left_out = self.graph.bare.index_fill(0, judged[::2].flatten(), False)
        self.longest = 0 if ranker is None else int(ranker.longest)
        self.max_hops = max(self.longest, walker.settings.max_hops)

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

    def by_scorers(
        self, head: Tensor, rel: Tensor, among: Tensor | None = None, share: Any = None
    ) -> Iterator[Scores]:
        """For `torch_mhr.evaluation`: the scorer alone, or with a `share` of feature scorer."""
        scorer, ranker = self.walker.scorer, self.ranker
        if ranker is None or ranker.feature_scores is None:
            assert scorer is not None
            yield from scorer.answer(head, rel, among)
            return
        reader = ranker.feature_scores.scorer
        share = ranker.feature_share if share is None else share
        bare = self.graph.bare[: reader.num_nodes]
        for part, score, query, node in reader.answer(head, rel, among):
            score, asked = reader.calibration[0] * score, (head[part], rel[part])
            if scorer is not None and query is not None and node is not None:
                own = scorer.pairs(*asked, Segments.from_rows(query, len(asked[0])), node)
                blind = bare[asked[0][query]] | bare[node]
            elif scorer is not None:
                own, blind = scorer.tails(*asked)[:, : len(bare)], bare[asked[0], None] | bare
            if scorer is not None:
                score = score.where(blind, (scorer.calibration[0] * own).lerp(score, share))
            if query is None:  # nothing is more like the head than the head
                own = where(~pick(self.graph.reflexive, asked[1]))
                score[own, asked[0][own]] = lowest = score.min()
                if self.left_out is not None:
                    score[:, self.left_out[: len(bare)]] = lowest
            yield Scores(part, score, query, node)

    @full_precision()
    def _answer(self, focus: Focus | None, member: int | None, *chunk: Any) -> Answers:
        reached = Candidates.of(*chunk)
        found = reached.answers()
        if self.left_out is not None:
            found = found.only(where(~pick(self.left_out, found.node)))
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
        answers.score = prior = fixed_mix(answers.score, ranker.opinion(found, scorer))

        known = found.graph.count(head, rel, arange_like(head))
        length = (SHORTLIST + known // 2).clamp(max=LONGEST_SHORTLIST)
        usual = chosen = segment_topk(prior, query, size, length)
        if focus is not None:
            wanted = focus(query + found.part.start, found.node)
            chosen = torch.cat([usual, answers.top(LONGEST_SHORTLIST, wanted)])
        chosen = chosen.unique()
        if self.longest:
            answers.found, chosen = self._with_popular(found, chosen)
        answers.shortlist = shortlist = answers.found.only(chosen)
        answers.inputs, row = ranker.inputs(shortlist, scorer), shortlist.query
        scores = ranker(answers.inputs, pick(rel, row))
        score = scores.mean(1) if member is None else scores[:, member]
        answers.listed = score = score - pick(segment_logsumexp(score, row, size), row)

        # Entities off the shortlist follow it, in the order of the fixed mix.
        last = -segment_max(-score, row, size)
        cut = -segment_max(-pick(prior, usual), pick(query, usual), size)
        rest = F.pad(prior + pick(last - cut - 0.01, query), (0, len(answers.found) - len(found)))
        answers.score = rest.index_copy_(0, chosen, score)

    def _with_popular(self, found: Candidates, chosen: Tensor) -> tuple[Candidates, Tensor]:
        """Shortlists each relation's commonest answers too, even those that the beam passed over.

        Those join `found` at its end, if a path of up to `longest` hops leads there. Returns it,
        and the shortlist's positions in it, sorted by query and entity.
        """
        graph, head, rel = found.graph, found.head, found.rel
        segments, node, heads = most_popular(graph, rel, POPULAR)
        index = graph.new_answers(head, rel, segments.row, node)
        query, node, heads = (pick(value, index) for value in (segments.row, node, heads))
        keys = torch.add(found.node, found.query, alpha=graph.num_nodes)
        place, reached = locate(keys, torch.add(node, query, alpha=graph.num_nodes))
        chosen = torch.cat([chosen, place[reached]]).unique()
        common = heads > _WORTH_A_SWEEP * pick(graph.rel_size, pick(rel, query))
        missed = where(~reached & common & (node != pick(head, query)))
        if len(missed) == 0 or len(graph.dest) > MOST_EDGES_TO_SWEEP:
            return found, chosen
        query, node = query[missed], node[missed]
        near = where(hops := hops_to(graph, head, query, node, self.longest))
        chosen = torch.cat([chosen, len(found) + arange_like(near)])
        found = found.adding(query[near], node[near], _MISSED - hops[near])
        return found, chosen[(found.query[chosen] * graph.num_nodes + found.node[chosen]).argsort()]

    @torch.no_grad()
    @full_precision()
    def chances(self, answers: Answers, index: Tensor) -> tuple[Tensor, Tensor]:
        """The chance that some answers are validation triples; and that, if the query has one.

        For `answers.newcomers` it is the chance of being a fact of the entity with no edges.
        """
        ranker, short = self.ranker, answers.shortlist
        assert ranker is not None
        listed = answers.inputs, answers.listed, short.segments
        if answers.context is None:
            counts = ranker.features["counts"].of_queries(short.graph, short.head, short.rel)
            answers.context = ranker.context(counts, *listed)
            if ranker.feature_scores is not None and ranker.newcomer_calibrator.measured:
                answers.newcomers = ranker.about_newcomers(*listed)
        score, query = pick(answers.score, index), pick(answers.found.query, index)
        gap = pick(segment_max(answers.listed, short.query, len(short.head)), query) - score
        gap, arguments = gap.clamp(min=0), (query, answers.context, short.rel)
        chance, given = ranker.calibrator(gap, *arguments), ranker.given_answer(score, *arguments)
        if answers.newcomers is None:
            return chance, given
        usual = ~pick(answers.newcomers, query)
        return (
            chance.where(usual, ranker.newcomer_calibrator(gap, *arguments)),
            given.where(usual, ranker.newcomer_given_answer(score, *arguments)),
        )
