"""A fitted model with its graph and names, and its folder on disk."""

import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr import storage
from torch_mhr.data import Vocabulary, split_triples
from torch_mhr.errors import InputError
from torch_mhr.graph.triples import MASKS, from_splits
from torch_mhr.kge import Scorer
from torch_mhr.kge.base import build, describe
from torch_mhr.optim import seeded
from torch_mhr.ranking.ranker import Ranker
from torch_mhr.run_folder import GRAPH, NAMES, WEIGHTS, read_run, write_run
from torch_mhr.settings import FitSettings
from torch_mhr.storage import under_prefix, with_prefix
from torch_mhr.walk import MHRWalker

_GRAPH_TENSORS = (
    "edge_index",
    "edge_type",
    *MASKS,
    "fact_mask",
    "node_type",
    "val_neg",
    "test_neg",
)


def graph_tensors(data: Data) -> dict[str, Tensor]:
    return {key: data[key] for key in _GRAPH_TENSORS if key in data}


def within(triples: Tensor, num_nodes: int, num_relations: int) -> Tensor:
    """Which of `triples`, [3, n], have ids that a model of these sizes knows."""
    return (triples[0] < num_nodes) & (triples[2] < num_nodes) & (triples[1] < num_relations)


def visible_part(data: Data, num_nodes: int, num_relations: int) -> Data:
    """The training and validation triples alone: nothing that is fitted can see a test triple."""
    train, val = split_triples(data, "train"), split_triples(data, "val")
    splits = {"train": train, "val": val[:, within(val, num_nodes, num_relations)]}
    return from_splits(splits, num_nodes=num_nodes, num_relations=num_relations)


@dataclass
class Run:
    """Everything that prediction needs.

    The walker's sizes end at the last entity and relation of the training split, so they may be
    smaller than the graph's.
    """

    settings: FitSettings
    data: Data  # with all three masks and fact_mask
    vocabulary: Vocabulary
    walker: MHRWalker
    scorer: Scorer | None
    ranker: Ranker | None
    history: list[dict[str, Any]]
    validation: str = "fitted"
    """How the ranker knows this graph's validation triples: "fitted", "unknown" or "unseen"."""

    def save(self, folder: Path) -> None:
        """Replaces the run in a folder that the caller has claimed."""
        walker = self.walker
        weights = with_prefix("walker", walker.state_dict())
        weights["twins"] = walker.twin_pairs()
        scorer = None if self.scorer is None else describe(self.scorer.model)
        if self.scorer is not None and scorer is not None:
            weights |= with_prefix("scorer", self.scorer.state_dict())
        elif self.scorer is not None and self.ranker is not None:
            raise unsavable(self.scorer.model)
        if self.ranker is not None:
            weights |= with_prefix("ranker", self.ranker.state_dict())
        manifest = {
            "settings": asdict(self.settings),
            "walker": asdict(walker.settings),
            "sizes": [walker.num_nodes, walker.num_relations],
            "excluded": list(walker.exclude_relations),
            "scorer": scorer,
            "validation": self.validation,
            "history": self.history,
        }
        files = {
            GRAPH: graph_tensors(self.data),
            NAMES: self.vocabulary.to_json(),
            WEIGHTS: weights,
        }
        write_run(folder, manifest, files, self.history)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Run":
        _, manifest, files = read_run(folder)
        with storage.reading(folder), seeded("load"):
            vocabulary = Vocabulary.from_json(files[NAMES])
            data = Data(
                **files[GRAPH],
                num_nodes=vocabulary.num_entities,
                num_relations=vocabulary.num_relations,
            ).to(device)
            weights, sizes = files[WEIGHTS], manifest["sizes"]
            walker = MHRWalker(
                visible_part(data, *sizes),
                exclude_relations=manifest["excluded"],
                twins=weights["twins"],
                **manifest["walker"],
            )
            walker.load_state_dict(under_prefix("walker", weights))
            scorer = ranker = None
            if manifest["scorer"] is not None:
                model = build(manifest["scorer"], under_prefix("scorer.model", weights))
                scorer = Scorer(model.requires_grad_(False), sizes[0], sizes[1], copy=False)
                scorer.calibration = weights["scorer.calibration"]
                scorer.to(device)
            if "ranker.fit" in weights:
                ranker = Ranker(sizes[1], weights["ranker.fit"])
                ranker.load_state_dict(under_prefix("ranker", weights))
                ranker.to(device)
            settings = FitSettings(**manifest["settings"])
            notes = manifest["history"], manifest["validation"]
            return cls(settings, data, vocabulary, walker.eval(), scorer, ranker, *notes)

    def named_data(self) -> Data:
        """The graph, with the names that `load_kg` would give it."""
        data, names = copy.copy(self.data), self.vocabulary
        lists = {
            "node_names": names.entity_names,
            "node_labels": names.entity_labels,
            "node_type_names": names.type_names,
            "relation_names": names.relation_names,
        }
        return data.update({key: value for key, value in lists.items() if value is not None})


def unsavable(model: torch.nn.Module) -> InputError:
    return InputError(
        f"a guided run needs its scorer, and a {type(model).__name__} cannot be saved without its "
        "code. Keep the reasoner in memory, or use ConvE or one of PyG's four models."
    )
