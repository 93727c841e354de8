"""What the scorer says of a candidate."""

import torch
from torch import Tensor

from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import invert
from torch_mhr.kge import Scorer
from torch_mhr.ranking.features import Feature, log_rank, log_share, mean_and_max
from torch_mhr.search import Candidates
from torch_mhr.segments import Segments, arange_like, distinct, expand_rows, pick, sampled_dot

_PEERS = 24  # known answers that a candidate is compared with


class EmbeddingFeatures(Feature):
    """The triple's score from both ends, and how like each end is to those of known triples."""

    name, source, inductive, uses_scorer = "embeddings", "embeddings", True, True
    columns = (
        *("score", "score_share", "score_rank", "reverse_score", "reverse_share", "reverse_gap"),
        *("like_answers", "most_like_answer", "like_heads", "most_like_head", "like_head"),
    )

    def forward(
        self, graph: Graph, candidates: Candidates, scorer: Scorer | None = None
    ) -> list[Tensor]:
        if scorer is None:
            return [torch.zeros_like(candidates.total)] * len(self.columns)
        head, rel, node, segments = (
            candidates.head,
            candidates.rel,
            candidates.node,
            candidates.segments,
        )
        scale, (table, length) = scorer.calibration[0], scorer.table_and_lengths()
        score = scale * scorer.pairs(head, rel, segments, node)
        reverse = scale * scorer.pairs(head, rel, segments, node, backwards=True)
        if graph.bare is not None and not scorer.inductive:  # it has learned nothing of those
            blind = graph.either_bare(segments.spread(head), node)
            score, reverse = score.masked_fill(blind, 0), reverse.masked_fill(blind, 0)

        def cosine(of: Tensor, pairs: Segments, other: Tensor) -> Tensor:
            product = sampled_dot(pick(table, of), table, pairs, other)
            return product / (pairs.spread(pick(length, of)) * pick(length, other))

        # The candidate beside the query's known answers, and the head beside the candidate's heads.
        inverse = segments.spread(invert(rel, graph.num_relations))
        to_answers, answers = graph.answers(head, rel, _PEERS, arange_like(head))
        to_heads, heads = graph.answers(node, inverse, _PEERS, segments.row)
        to_answers, which = expand_rows(to_answers.ptr, segments.row)
        by_query = Segments.from_rows(pick(segments.row, to_heads.row), len(head))
        # Queries of one relation share most candidates, and so what those usually score.
        keys = node * graph.stop + inverse if graph.hidden is None else arange_like(node)
        shared, own = distinct(keys)
        pairs, which_head = expand_rows(to_heads.ptr, own)
        usual = scorer.pairs(pick(node, own), pick(inverse, own), pairs, pick(heads, which_head))
        usual = pick(mean_and_max(scale * usual, pairs)[0], shared)
        return [
            *(score, log_share(score, segments), log_rank(score, segments)),
            *(reverse, log_share(reverse, segments), (reverse - usual) * (to_heads.ptr.diff() > 0)),
            *mean_and_max(cosine(node, to_answers, pick(answers, which)), to_answers),
            *mean_and_max(cosine(head, by_query, heads), to_heads),
            cosine(head, segments, node),
        ]
