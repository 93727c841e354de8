"""Each method, and each preset, as settings of the one walker and the one loop."""

from typing import Any

# On a CPU's budget this learns faster than action dropout with clipped returns.
_ON_POLICY = {"baseline": "mean", "action_dropout": 0.0, "entropy_weight": 0.2}
_NO_OP = {"self_loop": "no-op", "discount": 1.0}

METHODS: dict[str, dict[str, Any]] = {
    "guided": {
        "objective": "hindsight",
        "structure": True,
        "entity_embeddings": False,
        "num_rollouts": 16,
        "dropout": 0.0,
        "hop_penalty": 0.3,
        "worth_trying": False,
    },
    "rl-mhr": _ON_POLICY,
    "minerva": {**_NO_OP, "worth_trying": False, "baseline": "moving", "action_dropout": 0.0},
    "multihop": {**_NO_OP, "baseline": "none"},
    "no-answer": {
        **_NO_OP,
        "no_answer": True,
        "worth_trying": False,
        "baseline": "moving",
        "action_dropout": 0.0,
        "negative": -0.1,
    },
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "hidden_channels": 200,
        "num_layers": 3,
        "num_rollouts": 20,
        "max_actions": 400,
        "beam_size": 128,
        "batch_size": 128,
        "lr": 0.001,
    },
}
"""Keywords of `Reasoner.fit`. Those that are given beside a preset win over it."""
