"""Each method as a `Recipe`. No other code asks which method is running."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """A method: a policy, an objective, a search and a ranking. Pass one to `fit` as `method`.

    The first three hold keywords of `MHRWalker`, parts of your own among them. What they leave
    open is chosen for the graph, and keywords of `fit` win over them.
    """

    policy: Mapping[str, Any] = field(default_factory=dict)
    """Of `PolicySettings`, and `encoder`, `history` or `action_net`."""
    objective: Mapping[str, Any] = field(default_factory=dict)
    """Of `ObjectiveSettings` and `RewardSettings`, and `reward`."""
    search: Mapping[str, Any] = field(default_factory=dict)
    """Of `WalkSettings` and `SearchSettings`."""
    ranking: bool = False
    """Whether a ranker orders the answers and gives probabilities, or path probability alone."""
    planned: tuple[str, ...] = ("pooling",)
    """Which of `beam_size`, `hide_links` and `pooling` are chosen for the graph."""
    batch_size: int = 128
    """The walker's queries a step."""
    warm_start: float = 0.0
    """The share of the walker's budget that imitates paths to the answers."""

    @property
    def keywords(self) -> dict[str, Any]:
        return {**self.policy, **self.objective, **self.search}


# Without standardised returns, the entropy bonus swamps a sparse reward and nothing is learned.
_ON_POLICY = {"standardize": True, "action_dropout": 0.0}
_BASELINE = {"standardize": True, "discount": 1.0, "entropy_weight": 0.1}
_UNSHAPED = {**_BASELINE, **_ON_POLICY, "worth_trying": False, "baseline": "moving"}
_NO_OP = {"self_loop": "no-op"}

RECIPES = {
    "guided": Recipe(
        policy={"structure": True, "entity_embeddings": False, "dropout": 0.0},
        objective={
            "objective": "hindsight",
            "num_rollouts": 16,
            "hop_penalty": 0.3,
            "worth_trying": False,
        },
        search={"max_actions": 1024},
        ranking=True,
        planned=("beam_size", "hide_links"),
        batch_size=64,
    ),
    # On a CPU's budget this learns faster than action dropout with clipped returns.
    "rl-mhr": Recipe(objective={**_ON_POLICY, "baseline": "mean", "entropy_weight": 0.5}),
    "minerva": Recipe(objective=_UNSHAPED, search=_NO_OP),
    "multihop": Recipe(objective={**_BASELINE, "baseline": "none"}, search=_NO_OP),
    "no-answer": Recipe(
        objective={**_UNSHAPED, "negative": -0.1},
        search={**_NO_OP, "no_answer": True},
        warm_start=0.25,
    ),
}
