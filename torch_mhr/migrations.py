"""Brings what an earlier release saved up to the current format, one format at a time."""

import re

import torch
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary, split_triples
from torch_mhr.ranking.calibration import Calibrator, held_out_rates
from torch_mhr.ranking.ranker import CONTEXT_COLUMNS, read_start
from torch_mhr.run_folder import GRAPH, NAMES, WEIGHTS, Saved
from torch_mhr.storage import Tensors, under_prefix, with_prefix

_RENAMED_IN_2 = {
    r"walker\.policy\.lstm\.": "walker.policy.history.",
    r"walker\.policy\.lin(\d)\.(\w+)": r"walker.policy.action_net.\2\1",
    r"walker\.policy\.node_emb": "walker.policy.encoder.node_emb",
    r"walker\.policy\.profile_emb\.weight": "walker.policy.encoder.profile_emb",
    r"ranker\.calibrator\.": "ranker.given_answer.",
    r"ranker\.fit": "ranker.features.counts.together",
}


def _unfitted_calibrator(graph: Data, num_relations: int) -> Tensors:
    """Format 1 had only the probability given an answer. The other is the start's."""
    train, val = (split_triples(graph, split)[1] for split in ("train", "val"))
    held, walked = (rel.bincount(minlength=num_relations)[:num_relations] for rel in (val, train))
    rate = held_out_rates(held, walked, torch.arange(num_relations)).repeat(2)
    fresh = Calibrator(num_relations, CONTEXT_COLUMNS).state_dict()
    return fresh | under_prefix("calibrator", read_start()) | {"rate": rate}


def _from_1(saved: Saved) -> Saved:
    manifest, old, weights = dict(saved.manifest), saved.files[WEIGHTS], {}
    for key, value in old.items():
        if ".bias_ih_" in key:  # the LSTM only ever used the sum of its two biases
            key, value = key.replace("_ih_", "_"), value + old[key.replace("_ih_", "_hh_")]
        for pattern, new in _RENAMED_IN_2.items():
            key = re.sub(f"^{pattern}", new, key)
        if ".bias_hh_" not in key and ".gate_" not in key:
            weights[key] = value
    manifest["features"] = ["paths", "embeddings", "counts"] if "ranker.fit" in old else None
    graph = Data(**saved.files[GRAPH])
    manifest["held_out"] = int(graph.val_mask.sum()), int(graph.test_mask.sum())
    if "ranker.fit" in old:
        weights["ranker.longest"] = torch.tensor(0)
        weights |= with_prefix(
            "ranker.calibrator", _unfitted_calibrator(graph, manifest["sizes"][1])
        )
    manifest["own"], validation = [], manifest.pop("validation")
    if validation != "fitted":
        # A moved run did not record what it was fitted on, only whether that could be this graph.
        suspect = split_triples(graph, "val")[:, : None if validation == "unknown" else 0]
        weights["seen"] = Vocabulary.from_json(saved.files[NAMES]).hashes(suspect)
    return Saved(2, manifest, saved.files | {WEIGHTS: weights})


_MIGRATIONS = {1: _from_1}


def migrated(saved: Saved) -> Saved:
    while saved.format in _MIGRATIONS:
        saved = _MIGRATIONS[saved.format](saved)
    return saved
