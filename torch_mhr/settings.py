"""Every setting, validated where it is made. The command line and saved runs derive from these."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args, get_origin

from torch_mhr.errors import InputError

SCORERS = ("complex", "distmult", "transe", "rotate", "conve")


def check_choice(what: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        close = get_close_matches(str(value), [str(choice) for choice in choices], n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
        raise InputError(f"unknown {what} {value!r}; {hint}")


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, whole: bool = True
) -> None:
    kind: Any = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a {'whole ' * whole}number {span}, not {value!r}")


def within_range(default: Any, low: float, high: float = 2**62) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Settings:
    """Checks each field against its type and range."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, kinds = getattr(self, spec.name), get_args(spec.type) or (spec.type,)
            if get_origin(spec.type) is Literal:
                check_choice(spec.name, value, kinds)
            elif spec.type is bool and not isinstance(value, bool):
                raise InputError(f"{spec.name} must be true or false, not {value!r}")
            elif "range" in spec.metadata and not (value is None and type(None) in kinds):
                low, high = spec.metadata["range"]
                check_number(spec.name, value, low, high, whole=int in kinds)
                object.__setattr__(self, spec.name, kinds[0](value))  # NumPy's numbers too

    @classmethod
    def names(cls) -> list[str]:
        return [spec.name for spec in fields(cls)]

    def updated(self, changes: Mapping[str, Any]) -> Self:
        for name in changes:
            check_choice("setting", name, self.names())
        return replace(self, **changes)


@dataclass(frozen=True)
class PolicySettings(Settings):
    """The network."""

    hidden_channels: int = within_range(200, 1, 4096)
    """The width of the embeddings and of the history."""
    num_layers: int = within_range(3, 1, 16)
    """Layers of the default history, an LSTM."""
    entity_embeddings: bool = True
    """Whether the default encoder learns a vector for each entity."""
    structure: bool = False
    """Whether the policy also sees entities' relations, edges' fan-out and where it has been."""
    sparse: bool = False
    """Whether entity embeddings get sparse gradients."""
    dropout: float = within_range(0.1, 0, 0.99)
    """Dropout on the state's inputs and in the default action net."""


@dataclass(frozen=True)
class WalkSettings(Settings):
    """Which steps there are, and which of them training hides."""

    max_hops: int = within_range(3, 1, 16)
    """T, the most steps in a path."""
    max_actions: int | None = within_range(400, 1)
    """The most edges that an entity keeps; None keeps all."""
    self_loop: Literal["stop", "no-op"] = "stop"
    """STOP ends a path in prediction; NO_OP does not, and is paid by the last entity alone."""
    no_answer: bool = False
    """Whether the walker may decline to answer."""
    hide_links: bool = False
    """Whether training hides every edge between head and answer, not just the query's."""
    lone_share: float = within_range(0.0, 0, 1)
    """The share of training queries that hide their own edge alone, and leave its twins."""


@dataclass(frozen=True)
class RewardSettings(Settings):
    """What a path earns."""

    positive: float = within_range(1.0, -100, 100)
    """r_p, the reward for a useful hop or, with `no_answer`, for the right answer."""
    encourage: float = within_range(1.5, -100, 100)
    """r_e, the reward for STOP on the answer."""
    negative: float = within_range(-0.5, -100, 100)
    """r_n, the reward for a wasted step or, with `no_answer`, for a wrong answer."""
    hop_penalty: float = within_range(0.1, 0, 100)
    """γ, charged for each step before the answer is reached."""
    worth_trying: bool = True
    """Whether a path that misses the answer earns the scorer's opinion of its end."""


@dataclass(frozen=True)
class ObjectiveSettings(Settings):
    """How paths become a loss."""

    objective: Literal["reinforce", "hindsight", "own"] = "reinforce"
    """Sampled rewards; the likelihood of paths that are searched towards the answer; or, where a
    function was passed, "own"."""
    num_rollouts: int = within_range(20, 1, 4096)
    """Paths sampled for a training query; under hindsight, prefixes kept at each step."""
    discount: float = within_range(0.95, 0, 1)
    """η."""
    entropy_weight: float = within_range(0.05, 0, 100)
    """β."""
    action_dropout: float = within_range(0.5, 0, 0.999)
    """The chance that an action is left out of one rollout's sampling distribution."""
    baseline: Literal["clip", "mean", "moving", "none"] = "clip"
    """Clip returns at zero, or subtract the query's other rollouts or a moving average."""
    standardize: bool = False
    """Whether a batch's returns are then scaled to unit size, so that β suits any reward."""

    @property
    def prunes_stops(self) -> bool:
        # Hindsight has no reward to teach it that some STOPs can never be right.
        return self.objective == "hindsight"


@dataclass(frozen=True)
class SearchSettings(Settings):
    """How answers are found."""

    beam_size: int = within_range(128, 1, 2**20)
    """Prefixes kept at each step of a search."""
    pooling: Literal["sum", "max"] = "sum"
    """Whether an entity is ranked by all its paths or by its best one."""


@dataclass(frozen=True)
class WalkerSettings(
    SearchSettings, ObjectiveSettings, RewardSettings, WalkSettings, PolicySettings
):
    """The keywords of `MHRWalker`: those of its five parts. The defaults are RL-MHR's paper's."""


DEFAULT_PART_OF = {"num_layers": "history", "entity_embeddings": "encoder", "sparse": "encoder"}


def check_parts(settings: WalkerSettings, given: dict[str, Any], **parts: Any) -> None:
    """Refuses a part of one's own that would be ignored, and a `given` setting that it ignores."""
    if parts.get("reward") is not None and settings.objective != "reinforce":
        raise InputError(
            f"the {settings.objective} objective uses no reward; to use your own, pass "
            'objective="reinforce" to a walker, or method="rl-mhr" to fit'
        )
    for name, part in DEFAULT_PART_OF.items():
        if parts.get(part) is not None and given.get(name, 0) > (name == "num_layers"):
            raise InputError(f"{name} is a setting of the default {part}, and you passed your own")


@dataclass(frozen=True)
class ScorerSettings(Settings):
    """The keyword arguments of `pretrain`. None picks a value for the model and the graph."""

    hidden_channels: int | None = within_range(None, 1, 8192)
    """The width; complex models hold twice as many numbers."""
    batch_size: int | None = within_range(None, 2)
    """Triples a step."""
    num_negatives: int = within_range(1024, 1)
    """Random entities that join the batch's own answers as rivals."""
    lr: float | None = within_range(None, 0, 10)
    """The initial learning rate."""
    regularization: float | None = within_range(None, 0, 100)
    """The weight of the N3 penalty, for ComplEx and DistMult."""
    relation_weight: float | None = within_range(None, 0, 100)
    """The weight of predicting a pair's relation, for ComplEx and DistMult."""


@dataclass(frozen=True)
class FitSettings(Settings):
    """The settings of `Reasoner.fit`. None picks a value from the graph."""

    method: Literal["guided", "rl-mhr", "minerva", "multihop", "no-answer", "own"] = "guided"
    """The method; "own" stands for a `Recipe` that was passed in."""
    minutes: float | None = within_range(None, 0.001, 1e6)
    """A bound on the wall time of the whole fit."""
    steps: int | None = within_range(None, 1)
    """The walker's training steps: the reproducible alternative to `minutes`."""
    scorer_steps: int | None = within_range(None, 1)
    """The scorer's steps when `steps` is given; by default as many as the walker's."""
    seed: int = within_range(0, 0)
    """Seeds the splits, the weights and every random draw."""
    scorer: Literal["complex", "distmult", "transe", "rotate", "conve", "none", "own"] = "complex"
    """The embedding model to pretrain; "own" stands for a `KGEModel` that was passed in."""
    inductive: bool = False
    """Whether to use no entity embeddings, so that the reasoner can walk a wholly new graph."""
    no_features: bool = False
    """Whether to ignore `x`, descriptions and attributes, and use the triples alone."""
    text_model: str | None = None
    """A sentence-transformers model for names and descriptions: a hub name or a folder."""
    split_by: Literal["triple", "entity"] = "triple"
    """What the splits that `fit` makes hold out: single triples, or all of some entities'."""
    relations: tuple[Any, ...] = ()
    """The relations to learn, split and validate on; by default all."""
    exclude_relations: tuple[Any, ...] = ()
    """Relations that paths may not use."""
    directions: Literal["both", "tail"] = "both"
    """Whether the walker trains on head queries too."""
    direct_link: bool = True
    """Whether the ranker is told that a candidate is directly linked to the head."""
    start: str | None = None
    """A file of pretrained weights for the ranker, in place of those that ship with the package."""
    batch_size: int | None = within_range(None, 1)
    """The walker's queries a step, in each process."""
    lr: float | None = within_range(None, 0, 10)
    """The walker's learning rate."""
    preset: str | None = None
    """A named set of settings, such as "paper"."""
    walker_settings: dict[str, Any] = field(default_factory=dict)
    """Fields of `WalkerSettings`, which `fit` takes under their own names."""
    scorer_settings: dict[str, Any] = field(default_factory=dict)
    """Fields of `ScorerSettings`, which `fit` takes with the prefix `scorer_`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("relations", "exclude_relations"):
            value = getattr(self, name) or ()
            names = [value] if isinstance(value, str | int) else value
            names = [tuple(each) if isinstance(each, list) else each for each in names]
            object.__setattr__(self, name, tuple(names))
        for name, kind in (
            ("walker_settings", WalkerSettings),
            ("scorer_settings", ScorerSettings),
        ):
            checked = kind().updated(getattr(self, name))
            object.__setattr__(self, name, {k: getattr(checked, k) for k in getattr(self, name)})
        for name in ("start", "text_model"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, str(getattr(self, name)))
        if self.no_features and self.text_model is not None:
            raise InputError("give text_model or no_features, not both")
        if self.minutes is not None and self.steps is not None:
            raise InputError("give minutes or steps, not both")
        if self.inductive and self.walker_settings.get("entity_embeddings"):
            raise InputError("an inductive reasoner cannot have entity_embeddings")

    def with_keywords(self, keywords: Mapping[str, Any]) -> Self:
        """Takes `fit`'s flat keywords, and sorts the walker's and the scorer's from its own."""
        own = {
            "walker_settings": dict(self.walker_settings),
            "scorer_settings": dict(self.scorer_settings),
        }
        scorer_names = [f"scorer_{name}" for name in ScorerSettings.names()]
        for name, value in keywords.items():
            check_choice("setting", name, self.names()[:-2] + WalkerSettings.names() + scorer_names)
            if name in scorer_names:
                own["scorer_settings"][name.removeprefix("scorer_")] = value
            elif name in WalkerSettings.names():
                own["walker_settings"][name] = value
            else:
                own[name] = value
        return self.updated(own)
