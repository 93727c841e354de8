"""Pretraining with inverse relations and a sampled softmax."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_mhr.data import load_kg, split_triples
from torch_mhr.evaluation import filtered_ranks
from torch_mhr.graph.index import TripleSet, with_inverses
from torch_mhr.kge.base import MODELS, VectorModel
from torch_mhr.kge.models import Bilinear
from torch_mhr.kge.scorer import Scorer
from torch_mhr.metrics import summarize
from torch_mhr.modes import full_precision
from torch_mhr.optim import Budget, Journal, MixedOptimizer, seeded, train
from torch_mhr.optim.distributed import sparse_gradients_work
from torch_mhr.segments import pick, spaced
from torch_mhr.settings import SCORERS, ScorerSettings, check_choice, check_number

_LEARNING_RATE = {"complex": 0.1, "distmult": 0.1, "conve": 0.006, "transe": 0.01, "rotate": 0.01}
_LEARNING_RATE["features"] = 0.007
# Distances span a narrow range, so the softmax over them needs a low temperature.
_SHARPNESS = {"transe": 12.0, "rotate": 3.0}


def is_dense(triples: int, num_nodes: int) -> bool:
    """Whether entities have enough edges each for their embeddings to say much."""
    return triples > 5 * num_nodes


def fill_in(name: str, settings: ScorerSettings, num_nodes: int, triples: int) -> ScorerSettings:
    """Replaces each None by a value for the model and the graph's size and density."""
    width = 200 if num_nodes <= 200_000 else 64
    defaults = {
        "hidden_channels": width // 2 if name in ("complex", "rotate") else width,
        "batch_size": 1024 if triples > 50_000 and name != "conve" else 512,
        "lr": _LEARNING_RATE[name],
        "regularization": 0.01
        if num_nodes < 1000
        else 0.05
        if is_dense(triples, num_nodes)
        else 0.1,
        "relation_weight": 0.0,
    }
    return settings.updated({k: v for k, v in defaults.items() if getattr(settings, k) is None})


class Pretraining:
    """One model's training on `triples`, validated on `val`; both are [3, n]."""

    def __init__(
        self,
        name: str,
        triples: Tensor,
        val: Tensor,
        num_nodes: int,
        num_relations: int,
        settings: ScorerSettings,
    ) -> None:
        self.name, self.sizes = name, (num_nodes, num_relations)
        filled: Any = fill_in(name, settings, num_nodes, triples.size(1))  # now without Nones
        self.settings = filled
        self.examples = with_inverses(triples, num_relations)
        self.known = TripleSet(torch.cat([triples, val], dim=1), *self.sizes)
        most = min(max(40_000_000 // num_nodes, 32), 3000)
        self.val = with_inverses(val[:, spaced(val.size(1), most, val.device)], num_relations)

        # The chance that an entity is among a batch's rivals corrects the sampled softmax.
        share = torch.bincount(self.examples[2], minlength=num_nodes) / self.examples.size(1)
        draws = self.settings.batch_size * share + self.settings.num_negatives / num_nodes
        self.sampled = num_nodes > 2 * self.settings.num_negatives
        self.correction = -(-torch.expm1(-draws)).log() * self.sampled

    def steps_for(self, epochs: float) -> int:
        return math.ceil(epochs * self.examples.size(1) / self.settings.batch_size)

    def new_model(self, start: Any = None) -> VectorModel:
        if start is not None:
            return copy.deepcopy(start).requires_grad_()
        (num_nodes, num_relations), device = self.sizes, self.examples.device
        sparse = self.sampled and sparse_gradients_work(device)
        options: dict[str, Any] = {"p_norm": 2.0} if self.name == "transe" else {}
        width = self.settings.hidden_channels
        model = MODELS[self.name](num_nodes, 2 * num_relations, width, sparse=sparse, **options)
        model.inverse_relations = True
        for name, module in model.named_children():
            if isinstance(module, torch.nn.Embedding):
                module.sparse = sparse and name.startswith("node")
                if isinstance(model, Bilinear):
                    torch.nn.init.normal_(module.weight, std=1e-3)
        return model.to(device)

    def optimizer(self, model: Any, scale: float) -> MixedOptimizer:
        rule: Any = "adagrad" if isinstance(model, Bilinear) else "adam"
        return MixedOptimizer(model.parameters(), self.settings.lr * scale, rule)

    def loss(self, model: VectorModel, index: Tensor) -> Tensor:
        head, rel, tail = self.examples[:, index.to(self.examples.device)]
        num_nodes, settings = self.sizes[0], self.settings
        if self.sampled:
            others = torch.randint(num_nodes, (settings.num_negatives,), device=head.device)
        else:
            others = torch.arange(num_nodes, device=head.device)
        rivals, target = torch.cat([tail, others]).unique(return_inverse=True)
        target = target[: len(tail)]
        # One look-up, so that the sparse gradient is built once.
        head_vec, rival_vec = model.nodes(torch.cat([head, rivals])).split([len(head), len(rivals)])
        every_rel = model.relations(torch.arange(model.num_relations, device=head.device))
        logits = model.compare(model.combine(head_vec, pick(every_rel, rel)), rival_vec)
        sharpness = _SHARPNESS.get(self.name, 1.0)
        logits = torch.add(pick(self.correction, rivals), logits, alpha=sharpness)
        loss = F.cross_entropy(logits, target)
        if isinstance(model, Bilinear):
            tail_vec = pick(rival_vec, target)
            norms = model.cubed_norm(head_vec) + model.cubed_norm(tail_vec)
            norms = norms + pick(model.cubed_norm(every_rel), rel)
            loss = loss + settings.regularization * norms.mean()
            if settings.relation_weight:  # Chen et al. 2021
                pair = model.combine(tail_vec, model.reverse(head_vec))
                loss = loss + settings.relation_weight * F.cross_entropy(pair @ every_rel.t(), rel)
        return loss

    @full_precision()
    def run(
        self, stage: str, budget: Budget, journal: Journal, seed: int, start: Any = None
    ) -> tuple[VectorModel, float | None]:
        """The trained model and its validation MRR. Given `start`, trains a copy of that on."""
        with seeded(self.examples.device, seed, "scorer"):
            model = self.new_model(start)

        def validate() -> float:
            answer = Scorer(model, *self.sizes, copy=False).answer
            return summarize(filtered_ranks(answer, self.val, self.known))["mrr"]

        # A fresh optimiser's first steps would undo much of what `start` has learned.
        optimizer = self.optimizer(model, 1 if start is None else 0.2)
        score = train(
            stage,
            model,
            optimizer,
            lambda index: self.loss(model, index),
            examples=self.examples.size(1),
            batch_size=self.settings.batch_size,
            budget=budget,
            journal=journal,
            seed=seed,
            validate=validate if self.val.size(1) else None,
            validations=5 if start is None else 1,
        )
        return model, score


def pretrain(
    name: str,
    data: Any,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = False,
    **settings: Any,
) -> VectorModel:
    """Trains an embedding model on a graph's training triples and their inverses.

    Args:
        name: "complex", "distmult", "transe", "rotate" or "conve".
        data: Anything that `load_kg` takes. Validation triples, if any, pick the best weights.
        minutes: A limit on the wall time.
        steps: A limit on the steps, which is reproducible. With neither, about ten epochs.
        seed: Seeds the weights, the batches and the negatives.
        progress: Whether to show a progress bar.
        **settings: Fields of `ScorerSettings`.

    Returns:
        A `KGEModel` of 2R relations on the graph's device, in evaluation mode.
    """
    journal = Journal()
    check_choice("scorer", name.lower(), SCORERS)
    data = load_kg(data)
    job = Pretraining(
        name.lower(),
        split_triples(data, "train"),
        split_triples(data, "val"),
        data.num_nodes,
        data.num_relations,
        ScorerSettings().updated(settings),
    )
    if minutes is not None:
        check_number("minutes", minutes, 0.001, whole=False)
    if steps is not None:
        check_number("steps", steps, 1)
    elif minutes is None:
        steps = min(max(job.steps_for(10), 500), 20_000)
    seconds = None if minutes is None else 60 * minutes
    with journal.showing(progress, seconds):
        return job.run("scorer", Budget(seconds or math.inf, steps or math.inf), journal, seed)[0]
