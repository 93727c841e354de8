"""From a search's paths to each query's scored answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_mhr.kge import Scorer
from torch_mhr.ranking import features
from torch_mhr.ranking.features import Shortlist
from torch_mhr.ranking.ranker import Ranker, fixed_mix
from torch_mhr.segments import (
    Segments,
    arange_like,
    pick,
    segment_logsumexp,
    segment_max,
    segment_topk,
    where,
)
from torch_mhr.walk import MHRWalker
from torch_mhr.walk.search import Ends, Reached

# The ranker rescores this many entities, and more for a query with many known answers, which
# tends to have many unknown ones too.
SHORTLIST, LONGEST_SHORTLIST = 128, 2048

Focus = Callable[[Tensor, Tensor], Tensor]
"""Maps queries' positions and entities to whether each is of special interest."""


@dataclass
class Answers:
    """The answers to the queries `part` of a batch, sorted by query and entity."""

    part: slice
    head: Tensor  # [queries]
    rel: Tensor
    ends: Ends
    reached: Reached
    index: Tensor  # each answer's position in `reached`
    query: Tensor  # counted from the start of `part`
    node: Tensor
    score: Tensor  # a log-probability
    declined: Tensor  # [queries]: whether NO_ANSWER beat every entity
    shortlist: Shortlist | None = None
    x: Tensor | None = None  # the shortlist's features
    z: Tensor | None = None  # the queries' features

    def __len__(self) -> int:
        return len(self.declined)

    def top(self, k: int, among: Tensor | None = None) -> Tensor:
        """The positions of each query's best k answers, optionally among those in a mask."""
        index = arange_like(self.node) if among is None else where(among)
        score, query = pick(self.score, index), pick(self.query, index)
        return pick(index, segment_topk(score, query, len(self), k))


class Answerer:
    """Answers queries by id with a frozen walker and, for `guided`, a scorer and a ranker.

    An answer is an entity that a path reaches and that the graph does not already state. It has
    a type that the relation takes, and is the head itself only if the relation has such loops.
    """

    def __init__(
        self,
        walker: MHRWalker,
        scorer: Scorer | None = None,
        ranker: Ranker | None = None,
        node_type: Tensor | None = None,
    ) -> None:
        self.walker, self.graph, self.scorer, self.ranker = walker, walker.graph, scorer, ranker
        self.node_type, self.takes = node_type, None
        if node_type is not None:
            head, rel, tail = walker.triples
            self.takes = head.new_zeros(self.graph.stop, int(node_type.max()) + 1, dtype=torch.bool)
            self.takes[rel, node_type[tail]] = True
            self.takes[rel + walker.num_relations, node_type[head]] = True

    def __call__(
        self,
        head: Tensor,
        rel: Tensor,
        *,
        beam_size: int | None = None,
        focus: Focus | None = None,
        member: int | None = None,
        hide: Tensor | None = None,
        also: Tensor | None = None,
    ) -> Iterator[Answers]:
        """Yields the answers to one chunk of the queries at a time.

        Args:
            focus: Answers that get a shortlist of their own, besides the usual one.
            member: The one member of the ranker to use, instead of all.
            hide: A tail for each query that counts as unknown, its edge being hidden.
            also: A tail for each query that part of the beam searches towards.
        """

        def answer(part: slice, ends: Ends) -> Answers:
            answers = self._pool(part, ends, head[part], rel[part], hide)
            if self.ranker is not None:
                self._rescore(answers, self.ranker, focus, member, hide)
            return answers

        return self.walker.search(
            head, rel, beam_size, skip_known=True, hide=hide, also=also, then=answer
        )

    def _pool(
        self, part: slice, ends: Ends, head: Tensor, rel: Tensor, hide: Tensor | None
    ) -> Answers:
        graph = self.graph
        reached = Reached.pool(ends, len(head), graph.num_nodes)
        query, node, score = reached.query, reached.node, self.walker.pooled(reached)
        keep = node != pick(head.masked_fill(pick(graph.reflexive, rel), -1), query)
        keep.index_fill_(0, graph.stated(head, rel, query, node), False)
        if hide is not None:
            keep |= node == pick(hide[part], query)
        declined = torch.zeros_like(head, dtype=torch.bool)
        if graph.sink is not None:
            leads = score >= pick(segment_max(score[keep], query[keep], len(head)), query)
            declined[query[leads & (node == graph.sink)]] = True
            keep &= node != graph.sink
        index = where(keep)
        if self.takes is not None and self.node_type is not None:
            kind = pick(self.node_type, pick(node, index))
            index = index[self.takes[pick(rel, pick(query, index)), kind]]
        query, node, score = (pick(value, index) for value in (query, node, score))
        return Answers(part, head, rel, ends, reached, index, query, node, score, declined)

    def _rescore(
        self,
        answers: Answers,
        ranker: Ranker,
        focus: Focus | None,
        member: int | None,
        hide: Tensor | None,
    ) -> None:
        head, rel, query, size = answers.head, answers.rel, answers.query, len(answers)
        graph, hidden = self.graph, None
        if hide is not None:
            hidden = self.walker.hidden_if_stated(head, rel, hide[answers.part])
        opinion = torch.zeros_like(answers.score)
        if self.scorer is not None:
            opinion = self.scorer.pairs(head, rel, Segments.from_rows(query, size), answers.node)
            opinion *= self.scorer.calibration[0]
        answers.score = prior = fixed_mix(answers.score, opinion)

        length = (SHORTLIST + graph.count(head, rel) // 2).clamp(max=LONGEST_SHORTLIST)
        usual = chosen = segment_topk(prior, query, size, length)
        if focus is not None:
            wanted = focus(query + answers.part.start, answers.node)
            chosen = torch.cat([usual, answers.top(LONGEST_SHORTLIST, wanted)])
        chosen = chosen.unique()
        segments = Segments.from_rows(pick(query, chosen), size)
        short = Shortlist(
            head, rel, segments, pick(answers.index, chosen), answers.node[chosen], hidden
        )

        columns = features.path_features(graph, answers.ends, answers.reached, short)
        if self.scorer is None:
            columns += [prior.new_zeros(len(chosen))] * len(features.GROUPS["embeddings"])
        else:
            columns += features.embedding_features(graph, self.scorer, short, opinion[chosen])
        columns += features.count_features(graph, ranker.fit, short)
        x = torch.stack([column.float() for column in columns]).t().contiguous()
        scores = ranker(x, segments.spread(rel))
        score = scores.mean(1) if member is None else scores[:, member]
        score = score - segments.spread(segment_logsumexp(score, segments.row, size))

        # Entities off the shortlist follow it, in the order of the fixed mix.
        last = -segment_max(-score, segments.row, size)
        cut = -segment_max(-pick(prior, usual), pick(query, usual), size)
        answers.score = (prior + pick(last - cut - 0.01, query)).index_copy_(0, chosen, score)
        answers.shortlist, answers.x = short, x
        answers.z = features.query_features(graph, ranker.fit, short, x)

    @torch.no_grad()
    def probability(self, answers: Answers, index: Tensor, swept: bool = False) -> Tensor | None:
        """The calibrated probabilities of some answers; None without a ranker."""
        if self.ranker is None:
            return None
        score, query = pick(answers.score, index), pick(answers.query, index)
        return self.ranker.calibrator(score, query, answers.z, answers.rel, swept)
