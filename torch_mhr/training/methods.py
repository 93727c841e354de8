"""Each method as settings of the one walker and the one loop."""

from typing import Any

# Without standardised returns, the entropy bonus swamps a sparse reward and nothing is learned.
_ON_POLICY = {"standardize": True, "action_dropout": 0.0}
_NO_OP = {"self_loop": "no-op", "discount": 1.0}
_UNSHAPED = {**_NO_OP, **_ON_POLICY, "worth_trying": False, "baseline": "moving"}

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
    # On a CPU's budget this learns faster than action dropout with clipped returns.
    "rl-mhr": {**_ON_POLICY, "baseline": "mean", "entropy_weight": 0.5},
    "minerva": {**_UNSHAPED, "entropy_weight": 0.1},
    "multihop": {**_NO_OP, "standardize": True, "baseline": "none", "entropy_weight": 0.1},
    "no-answer": {**_UNSHAPED, "entropy_weight": 0.1, "no_answer": True, "negative": -0.1},
}
