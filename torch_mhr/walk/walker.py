"""`MHRWalker`, the module that users train and query."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch_geometric.nn import KGEModel
from torch_geometric.nn.kge.loader import KGTripletLoader

from torch_mhr.data import hidden_twins, load_kg, split_triples
from torch_mhr.errors import InputError
from torch_mhr.evaluation import Scores, filtered_ranks, first_copies
from torch_mhr.graph.checks import check_ids
from torch_mhr.graph.derived import given_sizes
from torch_mhr.graph.graph import Graph, Steering
from torch_mhr.graph.index import Sizes, TripleSet, with_inverses
from torch_mhr.graph.triples import all_triples
from torch_mhr.kge import Scorer
from torch_mhr.metrics import Metrics, summarize
from torch_mhr.modes import evaluating
from torch_mhr.nn import EntityEncoder, Policy
from torch_mhr.optim import MixedOptimizer
from torch_mhr.rewards import Reward, Rollouts
from torch_mhr.search import Candidates, Episode, Goal, Paths, PathTree, beam_search, sample_paths
from torch_mhr.search.chunks import in_chunks
from torch_mhr.segments import pick, segment_topk
from torch_mhr.settings import WalkerSettings, check_number, check_parts
from torch_mhr.walk import objectives


class MHRWalker(nn.Module):
    """A walker that answers (head, relation, ?) with paths, and learns when to stop.

    By default it is RL-MHR, from "To hop or not, that is the question" (Liao et al. 2021). Its
    weights are in `policy`, whose `forward` is the paper's eqs. 1 and 2, and it walks `graph`.

    Args:
        data: Anything that `load_kg` takes. Where `train_mask` exists, only those edges are
            walked. With R relations, relation r + R is the inverse of r and asks for heads.
            Derived edges are walked, and never trained on as queries.
        scorer: A trained `KGEModel`. A frozen copy gives the worth-trying reward.
        reward: Your own reward, in place of the method's.
        encoder: Your own encoder; see `Policy`.
        history: Your own cell for eq. 1.
        action_net: Your own module for eq. 2.
        init_from_scorer: Whether the default encoder's embeddings start from the scorer's.
        exclude_relations: Relation ids that paths may not use.
        twins: Pairs (q, r), [2, K]: training on (h, q, t) also hides (h, r, t). By default,
            those that `torch_mhr.data.hidden_twins` finds.
        **settings: Fields of `WalkerSettings`, such as `hidden_channels`, `max_hops` and
            `num_rollouts`. `objective` may also be a function of an `Episode` and its answers.
    """

    twins: Tensor
    moving_average: Tensor
    scorer: Scorer | None

    def __init__(
        self,
        data: Any,
        scorer: KGEModel | Scorer | None = None,
        reward: Reward | None = None,
        *,
        encoder: nn.Module | None = None,
        history: nn.Module | None = None,
        action_net: nn.Module | None = None,
        init_from_scorer: bool = True,
        exclude_relations: Sequence[int] = (),
        twins: Tensor | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.reward, self.objective = reward, None
        if callable(settings.get("objective")):
            self.objective, settings["objective"] = settings["objective"], "own"
        self.settings = WalkerSettings().updated(settings)
        check_parts(self.settings, settings, reward=reward, encoder=encoder, history=history)
        self.data = data = load_kg(data)
        self.num_nodes: int = data.num_nodes
        self.num_relations: int = data.num_relations
        self.exclude_relations = tuple(exclude_relations)
        for relation in self.exclude_relations:
            check_number("each of exclude_relations", relation, 0, self.num_relations - 1)
        self.given, edges = given_sizes(data), split_triples(data, "train")
        stated = edges[1] < self.given.num_relations
        self.triples, self.derived = edges[:, stated], edges[:, ~stated]
        if self.triples.size(1) == 0:
            raise InputError("data has no training edges")
        twins = hidden_twins(data) if twins is None else twins
        keys = (twins[0] * 2 * self.num_relations + twins[1]).unique()
        self.register_buffer("twins", keys, persistent=False)
        self.register_buffer("moving_average", torch.zeros(()))
        sizes = self.num_nodes + self.settings.no_answer, self.num_relations
        self.policy = Policy(*sizes, self.settings, encoder, history, action_net)
        self._graph: Graph | None = None
        self._table: Tensor | None = None

        if scorer is not None and not isinstance(scorer, Scorer):
            scorer = Scorer(scorer, self.num_nodes, self.num_relations, known=self._scored())
        self.scorer = scorer
        self.to(self.triples.device)
        self._graph = self.graph
        if scorer is not None and not scorer.calibrated:
            # The scorer has memorised the training triples, so unseen ones calibrate it better.
            val = split_triples(data, "val")
            scorer.calibrate(val if val.size(1) >= 20 else self.triples)
        own: Any = self.policy.encoder
        if scorer and init_from_scorer and encoder is None and own.node_emb is not None:
            nodes, rels = scorer.embeddings(self.settings.hidden_channels)
            own.node_emb.weight.data[: len(nodes)] = nodes
            self.policy.rel_emb.weight.data[: len(rels)] = rels

    def _scored(self) -> Sizes:
        """What a scorer must know. An entity may have derived edges alone."""
        if self.derived.numel() == 0:
            return self.given
        return self.given._replace(num_nodes=int(self.triples[::2].max()) + 1)

    def __setattr__(self, name: str, value: Any) -> None:
        # The scorer is no submodule: it stays out of parameters(), state_dict() and train().
        (object if name == "scorer" else nn.Module).__setattr__(self, name, value)

    @property
    def graph(self) -> Graph:
        """The training edges and their inverses, indexed for walking."""
        if self._graph is None:  # in a view, or after a move to another device
            types = self.data.node_type.to(self.triples) if "node_type" in self.data else None
            limits = self.settings.max_actions, self.exclude_relations, self.settings.no_answer
            with torch.inference_mode(False):  # training may use it later
                edges = torch.cat([self.triples, self.derived], dim=1)
                self._graph = Graph(
                    edges, self.num_nodes, self.num_relations, *limits, types, self.given
                )
        return self._graph

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.triples, self.derived = fn(self.triples), fn(self.derived)
        self._graph = self._table = None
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

    def _hiding(self, head: Tensor, rel: Tensor, tail: Tensor, alone: Tensor) -> Graph:
        wholly = ~alone & self.settings.hide_links
        return self.graph.hiding(head, rel, tail, self.twins, wholly, alone)

    def hidden_if_stated(self, head: Tensor, rel: Tensor, tail: Tensor) -> Graph:
        """The graph without what training would hide, for those of the triples that it states."""
        return self._hiding(head, rel, tail, ~self.graph.has(head, rel, tail))

    def episode(self, *triples: Tensor) -> tuple[Episode, Tensor]:
        """The `Episode` that trains on `head_index, rel_type, tail_index`, and its answers."""
        head, rel, tail = self._checked(*triples)
        if len(head) == 0:
            raise InputError("head_index is empty")
        self._table, alone = None, torch.zeros_like(head, dtype=torch.bool)
        if self.settings.lone_share:
            alone = torch.rand(len(head), device=head.device) < self.settings.lone_share
        graph = self._hiding(head, rel, tail, alone)
        return Episode(self.policy, graph, self.settings, head, rel, skip_known=True), tail

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """The training loss of a batch of triples, each walked with its own edge hidden."""
        return objectives.loss(self, *self.episode(head_index, rel_type, tail_index))

    def imitation_loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """A supervised loss on random paths to each answer, for a warm start."""
        episode, tail = self.episode(head_index, rel_type, tail_index)
        return objectives.loss(self, episode, tail, objectives.imitation_loss)

    @torch.no_grad()
    def rollouts(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Rollouts:
        """Samples `num_rollouts` uncut T-step paths for each triple, as `loss` does."""
        episode, tail = self.episode(head_index, rel_type, tail_index)
        return objectives.described(episode, tail, sample_paths(episode), self.scorer)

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
        then: Callable[[PathTree, Graph, slice, Tensor, Tensor], Any] = Candidates.of,
    ) -> Iterator[Any]:
        """The `Candidates` that a beam reaches, for one chunk of the queries at a time.

        Args:
            skip_known: Whether the last step passes over answers that the graph states.
            hide: A tail for each query. Where the graph states that triple, it is hidden.
            towards: A tail for each query; only paths to it are searched.
            also: A tail for each query; paths to it are searched beside the usual ones.
            cut: Whether the last step keeps `beam_size` paths, instead of all.
            then: Makes what is yielded from a chunk's paths, graph, slice, heads and relations,
                perhaps in another thread.
        """
        width = self.settings.beam_size if beam_size is None else beam_size
        check_number("beam_size", width, 1, 2**20)
        table, whole, policy = self._table, self.graph, self.policy
        # Profiles are computed as a step needs them, and so is the lack of any vector.
        by_step = self.settings.structure or not self.settings.entity_embeddings
        if (
            table is None
            and hide is None
            and not (by_step and isinstance(policy.encoder, EntityEncoder))
        ):
            table = self._every_entity()

        def run(part: slice, most: float) -> tuple[PathTree, Any]:
            queries, tail = (head[part], rel[part]), also if towards is None else towards
            graph = whole if hide is None else self.hidden_if_stated(*queries, hide[part])
            episode = Episode(policy, graph, self.settings, *queries, skip_known, table)
            goal = None if tail is None else Goal(tail[part], only=towards is not None)
            tree = beam_search(episode, width, goal, most, cut)
            return tree, then(tree, graph, part, *queries)

        return in_chunks(policy, whole, head, width, run)

    def forward(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        tail_index: Tensor | None = None,
        *,
        beam_size: int | None = None,
    ) -> Any:
        """Each query's `beam_size` most probable `Paths`, by beam search, without dropout.

        Given `tail_index`, returns `loss` instead, so that `DistributedDataParallel` can train it.
        """
        if tail_index is not None:
            return self.loss(head_index, rel_type, tail_index)
        head, rel = self._checked(head_index, rel_type)
        width = self.settings.beam_size if beam_size is None else beam_size
        steps = head.new_zeros(0, self.settings.max_hops)
        head, order = head.sort(stable=True)  # queries that share a head share work

        def best(tree: PathTree, graph: Graph, part: slice, *_: Tensor) -> Paths:
            index = segment_topk(tree.log_prob, tree.query, part.stop - part.start, width)
            index = index[pick(tree.answer, index) < self.given.num_nodes]  # no value, no NO_ANSWER
            paths = tree.paths(graph, index)
            return replace(paths, query=pick(order[part], paths.query))

        none = Paths(head[:0], head[:0], head[:0].float(), head[:0], steps, steps)
        return Paths.merge([none, *self.search(head, rel[order], width, cut=True, then=best)])

    def pooled(self, candidates: Candidates) -> Tensor:
        """The walker's score for each entity that it reached."""
        return candidates.total if self.settings.pooling == "sum" else candidates.best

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
        triples = triples[:, first_copies(triples)]
        every = [all_triples(self.data).to(triples), triples]
        if known is not None:
            every.append(torch.stack(self._checked(*known)))
        facts = TripleSet(torch.cat(every, dim=1), self.graph.num_nodes, self.num_relations)
        hide = triples[2] if self.graph.has(*triples).any() else None

        def answer(head: Tensor, rel: Tensor) -> Iterator[Scores]:
            for found in self.search(head, rel, beam_size, skip_known=True, hide=hide):
                found = found.answers()
                yield Scores(found.part, self.pooled(found), found.query, found.node)

        return summarize(filtered_ranks(answer, triples, facts, shared=hide is None))

    def on(self, triples: Tensor | None = None) -> Self:
        """A view that shares these weights, optionally on other `triples`, [3, n]."""
        view = copy.copy(self)
        view._modules, view._buffers = dict(self._modules), dict(self._buffers)
        view._graph = self.graph if triples is None else None
        view.triples, view._table = self.triples if triples is None else triples, None
        return view

    def frozen(self, triples: Tensor | None = None) -> Self:
        """`on`, for searching: it computes entities' vectors once, so it ignores later training."""
        view = self.on(triples)
        view._table = view._every_entity()
        return view

    def steered(self, steering: Steering) -> Self:
        """A view whose searches keep to `steering`."""
        view = self.on()
        view._graph, view._table = self.graph.steered(steering), self._table
        return view

    @torch.no_grad()
    def _every_entity(self) -> Tensor:
        with evaluating(self.policy):
            return self.policy.every_entity(self.graph).detach()

    def entity_vectors(self) -> Tensor:
        """The vector by which the policy knows each entity, [num_nodes, hidden_channels]."""
        return self._every_entity()[: self.given.num_nodes].clone()

    def twin_pairs(self) -> Tensor:
        """The `twins` in use, [2, K]."""
        return torch.stack(
            [self.twins // (2 * self.num_relations), self.twins % (2 * self.num_relations)]
        )

    def extra_repr(self) -> str:
        return f"{self.num_nodes}, num_relations={self.num_relations}, {self.settings}"
