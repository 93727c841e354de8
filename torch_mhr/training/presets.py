"""Named settings: the paper's sizes, and what suits each benchmark on its validation triples."""

from typing import Any

_RL_MHR = {"method": "rl-mhr", "directions": "tail", "beam_size": 256, "entropy_weight": 0.3}
_MINERVA = {"method": "minerva", "directions": "tail", "beam_size": 128}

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
    "rl-mhr-fb15k-237": {
        **_RL_MHR,
        "max_hops": 3,
        "hidden_channels": 128,
        "num_rollouts": 8,
        "batch_size": 256,
        "lr": 0.003,
        "dropout": 0.2,
        "hide_links": True,
        "encourage": 1.01,
        "hop_penalty": 0.01,
        "entropy_weight": 0.4,
    },
    # The scorer misleads on a sparse graph, so hits are paid more beside its opinion.
    "rl-mhr-wn18rr": {
        **_RL_MHR,
        "max_hops": 4,
        "entity_embeddings": False,
        "positive": 3.0,
        "encourage": 6.0,
        "negative": -1.0,
    },
    "rl-mhr-nell-995": {**_RL_MHR, "max_hops": 3, "entropy_weight": 1.2, "dropout": 0.3},
    "rl-mhr-umls": {**_RL_MHR, "max_hops": 2, "entity_embeddings": False},
    "rl-mhr-kinship": {
        **_RL_MHR,
        "max_hops": 2,
        "action_dropout": 0.9,
        "baseline": "clip",
        "standardize": False,
        "entropy_weight": 0.05,
    },
    "minerva-fb15k-237": {**_MINERVA, "max_hops": 3},
    "minerva-wn18rr": {**_MINERVA, "max_hops": 3, "entity_embeddings": False},
    "minerva-umls": {**_MINERVA, "max_hops": 2, "entity_embeddings": False},
    "minerva-kinship": {
        **_MINERVA,
        "max_hops": 2,
        "standardize": False,
        "entropy_weight": 0.015,
        "lr": 0.002,
    },
}
"""Keywords of `Reasoner.fit`. Those that are given beside a preset win over it."""
