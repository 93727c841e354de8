"""Settings from a graph's statistics, never from its name; and whether they fit in memory."""

import math
import timeit
from typing import Any

import psutil
import torch
from torch import Tensor

from torch_mhr.errors import InputError
from torch_mhr.graph.graph import Graph
from torch_mhr.graph.index import Sizes
from torch_mhr.graph.splits import hold_out
from torch_mhr.graph.triples import degrees
from torch_mhr.kge.pretraining import fill_in, is_dense
from torch_mhr.search.chunks import chunk_bytes
from torch_mhr.search.routes import distances
from torch_mhr.segments import marked, spaced
from torch_mhr.settings import FitSettings, ScorerSettings, WalkerSettings
from torch_mhr.training.recipes import Recipe

MOST_HOPS = 6
_BEAM_EDGES = 24_000  # edges that one step of one query's search should visit
_PLANNING_TRIPLES = 2_000_000
_SET_ASIDE, _MOST_SET_ASIDE = 0.15, 2000


def default_minutes(triples: int) -> float:
    """About what the graph needs on two cores: a minute for 25,000 triples, from 1 to 10."""
    return float(min(max(round(triples / 25_000), 1), 10))


def branching(train: Tensor, max_actions: int | None) -> float:
    """The mean number of actions at the far end of a random edge, where hubs weigh more."""
    degree = degrees(train, 0).float()
    return float((degree * degree.clamp(max=max_actions or torch.inf)).sum() / degree.sum())


def _hops(train: Tensor, val: Tensor, sizes: Sizes, exclude: list[int], fan: float) -> int:
    """The fewest hops that join nine in ten of the validation pairs that any path joins."""
    # Where two hops already lead everywhere many times over, a third only blurs them.
    fewest = 2 if fan > sizes.num_nodes / 4 else 3
    if val.size(1) == 0 or train.size(1) > _PLANNING_TRIPLES:
        return fewest
    graph = Graph(train[:, ~torch.isin(train[1], train.new_tensor(exclude))], *sizes)
    head, _, tail = val[:, spaced(val.size(1), 200, val.device)]
    found = distances(graph, head, tail, MOST_HOPS)
    found = found[found <= MOST_HOPS].sort().values
    return max(int(found[int(0.9 * len(found))]), fewest) if len(found) else fewest


def _pairs(triples: Tensor, num_nodes: int) -> Tensor:
    return triples[[0, 2]].amin(0) * num_nodes + triples[[0, 2]].amax(0)


def links(triples: Tensor, num_nodes: int) -> Tensor:
    """For each triple, how many join its two entities."""
    _, pair, count = _pairs(triples, num_nodes).unique(return_inverse=True, return_counts=True)
    return count[pair]


def _hide_links(train: Tensor, val: Tensor, num_nodes: int) -> bool:
    """Whether training pairs often have a second edge but validation pairs hardly ever have one."""
    in_training = float((links(train, num_nodes) > 1).float().mean())
    in_validation = float(
        torch.isin(_pairs(val, num_nodes), _pairs(train, num_nodes)).float().mean()
    )
    return val.size(1) >= 50 and in_validation < in_training / 10


def plan_walker(
    settings: FitSettings,
    recipe: Recipe,
    train: Tensor,
    val: Tensor,
    sizes: Sizes,
    exclude: list[int],
    derived: Tensor,
    given: Sizes,
) -> WalkerSettings:
    """The recipe's walker, sized for the graph, with the user's settings on top."""
    # A shared attribute joins nearly any pair, and says little of it.
    linked = torch.cat([train, derived[:, derived[2] < given.num_nodes]], dim=1)
    names = WalkerSettings.names()
    fixed = {name: value for name, value in recipe.keywords.items() if name in names}
    if settings.inductive:
        fixed |= {"entity_embeddings": False, "structure": True}
    fixed |= settings.walker_settings
    limit = fixed.get("max_actions", WalkerSettings.max_actions)
    fan = branching(torch.cat([train, derived], dim=1), limit)
    fewest = 3 if derived.numel() else 1  # an attribute, another entity that has it, and its fact
    plan: dict[str, Any] = {
        "hidden_channels": 64,
        "num_layers": 1,
        "max_hops": fixed.get("max_hops") or max(_hops(linked, val, sizes, exclude, fan), fewest),
        "sparse": sizes.num_nodes > 30_000,
    }
    if "beam_size" in recipe.planned:
        plan["beam_size"] = int(min(max(_BEAM_EDGES / fan // 32 * 32, 64), 256))
    if "hide_links" in recipe.planned:
        plan["hide_links"] = _hide_links(train, val, sizes.num_nodes)
    return WalkerSettings().updated(plan | fixed)


def set_aside(train: Tensor, wanted: Tensor, seed: int, lone: bool) -> Tensor | None:
    """A mask of some `wanted` training triples and, unless they are to be `lone`, their twins."""
    size = min(round(_SET_ASIDE * int(wanted.sum())), _MOST_SET_ASIDE)
    (index,) = hold_out(train.cpu().numpy(), wanted.cpu().numpy(), size, 1, seed + 1, lone)
    return marked(torch.from_numpy(index).to(train.device), len(wanted)) if len(index) else None


def plan_scorer(
    settings: FitSettings, train: Tensor, num_nodes: int, seconds: float
) -> ScorerSettings:
    """On a large, dense graph, the widest ComplEx that `seconds` can train for ten epochs."""
    plan: dict[str, Any] = {}
    large = 2048 < num_nodes <= 200_000 and is_dense(train.size(1), num_nodes)
    if settings.scorer == "complex" and large and seconds < math.inf:
        block = torch.ones(1024, 1024, device=train.device)
        fastest = min(timeit.repeat(lambda: float((block @ block)[0, 0]), number=1, repeat=3))
        # A unit of width costs an example 12 operations a rival, at about half the peak rate.
        width = seconds * (1024**3 / fastest) / (10 * 2 * train.size(1) * 2048 * 12)
        plan["hidden_channels"] = int(min(max(width // 32 * 32, 64), 320))
        # Predicting relations costs a narrow model more than it gives.
        plan["relation_weight"] = 0.25 * (width >= 192)
    return ScorerSettings().updated(plan | settings.scorer_settings)


def check_memory(
    settings: FitSettings,
    walker: WalkerSettings,
    batch_size: int,
    with_scorer: bool,
    train: Tensor,
    sizes: Sizes,
) -> None:
    """Refuses settings whose estimated peak is more than the device has free."""
    (num_nodes, num_relations), width = sizes, walker.hidden_channels
    fan = branching(train, walker.max_actions)
    state = 60 * width * (walker.num_layers + 1)
    # A trained table stands beside its optimiser's moments, its best copy and perhaps a gradient.
    copies = walker.entity_embeddings * (5 - walker.sparse) + walker.structure
    beam = min(walker.beam_size, fan ** (walker.max_hops - 1))
    parts = {
        "the graph's index": 220 * train.size(1),
        "the walker's weights": 4 * width * (num_nodes * copies + 10 * num_relations)
        + 20 * width**2 * (8 * walker.num_layers + 14),
        "a training step": batch_size * walker.num_rollouts * walker.max_hops * (80 * fan + state),
        "a search": max(beam * (100 * fan + state), chunk_bytes(train.device)),
    }
    if with_scorer:
        own = plan_scorer(settings, train, num_nodes, 30 * (settings.minutes or math.inf))
        scorer: Any = fill_in(settings.scorer, own, num_nodes, train.size(1))
        numbers = scorer.hidden_channels * (2 if settings.scorer in ("complex", "rotate") else 1)
        rivals = min(scorer.batch_size + scorer.num_negatives, num_nodes)
        parts["the scorer"] = 16 * numbers * num_nodes + 16 * rivals * min(
            scorer.batch_size, 2 * train.size(1)
        )
    if train.device.type == "cuda":
        free = torch.cuda.mem_get_info(train.device)[0]
    else:
        free = psutil.virtual_memory().available
    if sum(parts.values()) > free:
        sizes_text = ", ".join(f"{size / 1e9:,.1f} GB for {name}" for name, size in parts.items())
        raise InputError(
            f"these settings need about {sum(parts.values()) / 1e9:,.1f} GB, but {free / 1e9:.1f} "
            f"GB is free: {sizes_text}. Lower hidden_channels, batch_size, num_rollouts or "
            "max_actions."
        )
