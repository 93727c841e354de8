"""`MHRWalker`, the module that users train and query."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch_geometric.nn import KGEModel
from torch_geometric.nn.kge.loader import KGTripletLoader

from torch_mhr.allocator import keep_freed_memory
from torch_mhr.data import hidden_twins, load_kg, split_triples
from torch_mhr.errors import InputError
from torch_mhr.graph.checks import check_ids
from torch_mhr.graph.index import Facts, GraphIndex, with_inverses
from torch_mhr.kge import Scorer
from torch_mhr.metrics import Metrics, filtered_ranks, summarize
from torch_mhr.optim import MixedOptimizer
from torch_mhr.rewards import Reward, Rollouts
from torch_mhr.segments import Segments, pick, segment_topk
from torch_mhr.settings import WalkerSettings, check_number
from torch_mhr.walk import objectives
from torch_mhr.walk.chunks import in_chunks
from torch_mhr.walk.episode import Episode, Hidden
from torch_mhr.walk.policy import Policy
from torch_mhr.walk.search import Ends, Goal, Paths, Reached, search


class MHRWalker(nn.Module):
    """A walker that answers (head, relation, ?) with paths, and learns when to stop.

    By default it is RL-MHR, from "To hop or not, that is the question" (Liao et al. 2021). It
    picks each step from softmax(A · f(history, entity, relation)), where A stacks the embeddings
    of the edges that leave the current entity and the history is an LSTM's.

    Args:
        data: Anything that `load_kg` takes. Where `train_mask` exists, only those edges are
            walked. With R relations, relation r + R is the inverse of r and asks for heads.
        scorer: A trained `KGEModel`. A frozen copy gives the worth-trying reward.
        reward: Your own reward, in place of the method's.
        init_from_scorer: Whether the embeddings start from the scorer's.
        exclude_relations: Relation ids that paths may not use.
        twins: Pairs (q, r), [2, K]: training on (h, q, t) also hides (h, r, t). By default,
            those that `torch_mhr.data.hidden_twins` finds.
        **settings: Fields of `WalkerSettings`, such as `hidden_channels`, `num_layers`,
            `max_hops`, `num_rollouts`, `max_actions` and `sparse`.
    """

    twins: Tensor
    triples: Tensor
    moving_average: Tensor

    def __init__(
        self,
        data: Any,
        scorer: KGEModel | Scorer | None = None,
        reward: Reward | None = None,
        *,
        init_from_scorer: bool = True,
        exclude_relations: Sequence[int] = (),
        twins: Tensor | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        keep_freed_memory()
        self.settings = WalkerSettings().updated(settings)
        self.data = data = load_kg(data)
        self.num_nodes: int = data.num_nodes
        self.num_relations: int = data.num_relations
        self.reward = reward or partial(objectives.method_reward, self.settings)
        self.exclude_relations = tuple(exclude_relations)
        for relation in self.exclude_relations:
            check_number("each of exclude_relations", relation, 0, self.num_relations - 1)
        triples = split_triples(data, "train")
        if triples.size(1) == 0:
            raise InputError("data has no training edges")
        twins = hidden_twins(data) if twins is None else twins
        self.register_buffer("triples", triples, persistent=False)
        keys = (twins[0] * 2 * self.num_relations + twins[1]).unique()
        self.register_buffer("twins", keys, persistent=False)
        self.register_buffer("moving_average", torch.zeros(()))
        self.graph = self._index(triples, self.num_nodes)
        self.policy = Policy(self.num_nodes, self.num_relations, self.settings)
        self._table: Tensor | None = None

        if scorer is not None and not isinstance(scorer, Scorer):
            scorer = Scorer(scorer, self.num_nodes, self.num_relations)
        # Not a submodule: it stays out of parameters(), state_dict() and train().
        self.scorer: Scorer | None
        object.__setattr__(self, "scorer", scorer)
        self.to(triples.device)
        if scorer is not None:
            # The scorer has memorised the training triples, so unseen ones calibrate it better.
            val = split_triples(data, "val")
            scorer.calibrate(val if val.size(1) >= 20 else triples)
            if init_from_scorer and self.policy.node_emb is not None:
                nodes, rels = scorer.embeddings(self.settings.hidden_channels)
                self.policy.node_emb.weight.data[: len(nodes)] = nodes
                self.policy.rel_emb.weight.data[: len(rels)] = rels

    def _index(self, triples: Tensor, num_nodes: int) -> GraphIndex:
        limits = self.settings.max_actions, self.exclude_relations, self.settings.no_answer
        return GraphIndex(triples, num_nodes, self.num_relations, *limits)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._table = None
        if self.scorer is not None:
            self.scorer._apply(fn)
        return super()._apply(fn, recurse)

    def reset_parameters(self) -> None:
        """Draws new weights, without the scorer's embeddings."""
        self.policy.reset_parameters()

    def optimizer(self, lr: float = 1e-3) -> torch.optim.Optimizer:
        """Adam, for dense and sparse gradients alike."""
        return MixedOptimizer(self.parameters(), lr)

    def loader(self, *triples: Tensor, inverses: bool = True, **kwargs: Any) -> DataLoader:
        """Batches of `(head_index, rel_type, tail_index)`.

        Args:
            *triples: `head_index, rel_type, tail_index`; by default the training edges.
            inverses: Whether each triple also comes as a query for its head.
            **kwargs: Arguments of `torch.utils.data.DataLoader`, such as `batch_size`.
        """
        queries = torch.stack(self._checked(*triples)) if triples else self.triples
        if inverses:
            queries = with_inverses(queries, self.num_relations)
        return KGTripletLoader(*queries, **kwargs)

    def _checked(self, head: Tensor, rel: Tensor, tail: Tensor | None = None) -> list[Tensor]:
        arguments = {
            "head_index": (head, self.num_nodes),
            "rel_type": (rel, 2 * self.num_relations),
        }
        if tail is not None:
            arguments["tail_index"] = (tail, self.num_nodes)
        return [value.to(self.triples.device) for value in check_ids(**arguments)]

    def _hidden(self, head: Tensor, rel: Tensor, tail: Tensor) -> Hidden:
        twins = None if self.settings.hide_links else self.twins
        return Hidden.between(self.graph, head, rel, tail, twins)

    def hidden_if_stated(self, head: Tensor, rel: Tensor, tail: Tensor) -> Hidden:
        """What training would hide, for those of the triples that the graph states."""
        return self._hidden(head, rel, tail).only(self.graph.has(head, rel, tail), self.graph)

    def _lesson(self, *triples: Tensor) -> tuple[Episode, Tensor]:
        head, rel, tail = self._checked(*triples)
        if len(head) == 0:
            raise InputError("head_index is empty")
        self._table = None
        return Episode(
            self.policy, self.graph, head, rel, self._hidden(head, rel, tail), True
        ), tail

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """The training loss of a batch of triples, each walked with its own edge hidden."""
        episode, tail = self._lesson(head_index, rel_type, tail_index)
        if self.settings.objective == "hindsight":
            return objectives.hindsight_loss(episode, tail)
        samples = objectives.sample_paths(episode)
        reward = self.reward(self._described(episode, tail, samples.edges))
        if not isinstance(reward, Tensor) or reward.shape != samples.edges.shape:
            found = list(reward.shape) if isinstance(reward, Tensor) else type(reward).__name__
            raise InputError(f"reward must return shape {list(samples.edges.shape)}, not {found}")
        return objectives.reinforce_loss(self.settings, samples, reward, self.moving_average)

    def imitation_loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """A supervised loss on random paths to each answer, for a warm start."""
        return objectives.imitation_loss(*self._lesson(head_index, rel_type, tail_index))

    @torch.no_grad()
    def rollouts(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Rollouts:
        """Samples `num_rollouts` uncut T-step paths for each triple, as `loss` does."""
        episode, tail = self._lesson(head_index, rel_type, tail_index)
        return self._described(episode, tail, objectives.sample_paths(episode).edges)

    def _described(self, episode: Episode, tail: Tensor, edges: Tensor) -> Rollouts:
        segments = Segments.from_counts(torch.full_like(tail, self.settings.num_rollouts))
        node, rel = self.graph.dest[edges], self.graph.rel[edges]
        declined = node[:, -1] == self.num_nodes
        worth = torch.zeros(len(node), device=node.device)
        if self.scorer is not None and self.settings.worth_trying:
            last = node[:, -1].masked_fill(declined, 0)
            worth = self.scorer.worth(episode.head, episode.rel, segments, last) * ~declined
        head, asked, tail = map(segments.spread, (episode.head, episode.rel, tail))
        return Rollouts(head, asked, tail, node, rel, rel == self.graph.stop, declined, worth)

    def search(
        self,
        head: Tensor,
        rel: Tensor,
        beam_size: int | None = None,
        *,
        skip_known: bool = False,
        hide: Tensor | None = None,
        towards: Tensor | None = None,
        also: Tensor | None = None,
        cut: bool = False,
        then: Callable[[slice, Ends], Any] = lambda part, ends: (part, ends),
    ) -> Iterator[Any]:
        """Every path that a beam ends, for one chunk of the queries at a time.

        Args:
            skip_known: Whether the last step passes over answers that the graph states.
            hide: A tail for each query. Where the graph states that triple, it is hidden.
            towards: A tail for each query; only paths to it are searched.
            also: A tail for each query; paths to it are searched beside the usual ones.
            cut: Whether the last step keeps `beam_size` paths, instead of all.
            then: Makes what is yielded from a chunk's slice and paths, perhaps in another thread.
        """
        width = self.settings.beam_size if beam_size is None else beam_size
        check_number("beam_size", width, 1, 2**20)
        table = self._table
        if table is None and self.policy.node_emb is not None and not self.settings.structure:
            table = self.policy.node_emb.weight

        def run(part: slice, most: float) -> Ends:
            hidden = None
            if hide is not None:
                hidden = self.hidden_if_stated(head[part], rel[part], hide[part])
            episode = Episode(
                self.policy, self.graph, head[part], rel[part], hidden, skip_known, table
            )
            tail = also if towards is None else towards
            goal = None if tail is None else Goal(tail[part], only=towards is not None)
            return search(episode, width, goal, most, cut)

        return in_chunks(self.graph, head, width, run, then)

    def forward(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        tail_index: Tensor | None = None,
        *,
        beam_size: int | None = None,
    ) -> Any:
        """Each query's `beam_size` most probable `Paths`, by beam search.

        Given `tail_index`, returns `loss` instead, so that `DistributedDataParallel` can train it.
        """
        if tail_index is not None:
            return self.loss(head_index, rel_type, tail_index)
        head, rel = self._checked(head_index, rel_type)
        width = self.settings.beam_size if beam_size is None else beam_size
        steps = head.new_zeros(0, self.settings.max_hops)
        head, order = head.sort(stable=True)  # queries that share a head share work

        def best(part: slice, ends: Ends) -> Paths:
            index = segment_topk(ends.log_prob, ends.query, part.stop - part.start, width)
            index = index[pick(ends.answer, index) < self.num_nodes]  # NO_ANSWER is no entity
            paths = ends.paths(self.graph, index)
            return replace(paths, query=pick(order[part], paths.query))

        none = Paths(head[:0], head[:0], head[:0].float(), head[:0], steps, steps)
        return Paths.merge([none, *self.search(head, rel[order], width, cut=True, then=best)])

    def pooled(self, reached: Reached) -> Tensor:
        """The walker's score for each entity that it reached."""
        return reached.total if self.settings.pooling == "sum" else reached.best

    @torch.no_grad()
    def test(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        tail_index: Tensor,
        beam_size: int | None = None,
        known: Tensor | None = None,
    ) -> Metrics:
        """Filtered `mrr`, `hits@1`, `hits@3` and `hits@10`; an unreached answer is a miss.

        The filter holds every split of the graph, these triples, and `known`, [3, n]. A triple
        that is also a training edge is searched with that edge hidden.
        """
        triples = torch.stack(self._checked(head_index, rel_type, tail_index))
        splits = [split_triples(self.data, split) for split in ("train", "val", "test")]
        if known is not None:
            splits.append(torch.stack(self._checked(*known)))
        every = torch.cat([split.to(triples.device) for split in (*splits, triples)], dim=1)
        facts = Facts(every, self.graph.num_nodes, self.num_relations)
        hide = triples[2] if self.graph.has(*triples).any() else None
        ranks, was_training = [triples.new_zeros(0).float()], self.training
        self.eval()
        for part, ends in self.search(
            triples[0], triples[1], beam_size, skip_known=True, hide=hide
        ):
            asked = torch.arange(part.stop - part.start, device=triples.device)
            reached = Reached.pool(ends, len(asked), self.graph.num_nodes)
            real = reached.node < self.num_nodes
            scored = reached.query[real], reached.node[real], self.pooled(reached)[real]
            ranks.append(filtered_ranks(triples[:, part], asked, *scored, facts))
        self.train(was_training)
        return summarize(torch.cat(ranks))

    @torch.no_grad()
    def frozen(self, triples: Tensor | None = None) -> "MHRWalker":
        """A view for searching that shares these weights, optionally on other `triples`, [3, n].

        It computes the entities' vectors once, so it does not follow further training.
        """
        view = copy.copy(self.eval())
        view._modules, view._buffers = dict(self._modules), dict(self._buffers)
        if triples is not None:
            view.triples, view.graph = triples, self._index(triples, self.num_nodes)
        view._table = self.policy.every_entity(view.graph)
        return view

    @torch.no_grad()
    def entity_vectors(self) -> Tensor:
        """The vector by which the policy knows each entity, [num_nodes, hidden_channels]."""
        return self.policy.every_entity(self.graph)[: self.num_nodes]

    def twin_pairs(self) -> Tensor:
        """The `twins` in use, [2, K]."""
        return torch.stack([self.twins // self.graph.stop, self.twins % self.graph.stop])

    def extra_repr(self) -> str:
        return f"{self.num_nodes}, num_relations={self.num_relations}, {self.settings}"
