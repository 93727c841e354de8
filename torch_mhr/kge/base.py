"""Scoring as a query vector against entity vectors, and saving such models."""

import copy
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor
from torch_geometric.nn import KGEModel

from torch_mhr.errors import InputError
from torch_mhr.run_folder import current, locked, replacing
from torch_mhr.segments import Segments, sampled_dot
from torch_mhr.storage import dump_json, dump_tensors, read_json, read_tensors, reading

MODELS: dict[str, type["VectorModel"]] = {}


class VectorModel(KGEModel):
    """A `KGEModel` whose score is `compare(combine(head, relation), tail)`.

    That form scores many tails with one matrix product.
    """

    options: ClassVar[tuple[str, ...]] = ()
    reversible: ClassVar[bool] = True
    inverse_relations = False
    """Whether the second half of the relations are the inverses of the first."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            MODELS[name] = cls

    def nodes(self, index: Tensor) -> Tensor:
        """Entity vectors, [n, width]."""
        return self.node_emb(index)

    def relations(self, index: Tensor) -> Tensor:
        """Relation vectors."""
        return self.rel_emb(index)

    def combine(self, node: Tensor, rel: Tensor) -> Tensor:
        """The vector of the query (node, rel, ?)."""
        raise NotImplementedError

    def reverse(self, rel: Tensor) -> Tensor:
        """The relation vector with which `combine` asks (?, rel, node), if `reversible`."""
        raise NotImplementedError

    def compare(self, query: Tensor, node: Tensor) -> Tensor:
        """Every query against every node, [queries, nodes]."""
        return query @ node.t()

    def compare_pairs(self, query: Tensor, node: Tensor, segments: Segments, col: Tensor) -> Tensor:
        """Each query against the nodes that `col` lists in its segment."""
        return sampled_dot(query, node, segments, col)

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Saves this model; see `torch_mhr.kge.save_pretrained`."""
        save_pretrained(self, folder)

    @staticmethod
    def from_pretrained(folder: str | PathLike[str]) -> "VectorModel":
        """Loads a model; see `torch_mhr.kge.from_pretrained`."""
        return from_pretrained(folder)


def describe(model: KGEModel) -> dict[str, Any] | None:
    """What `build` needs to remake `model`; None for a class that is neither ours nor PyG's."""
    for name, kind in MODELS.items():
        if type(model) is kind or (type(model) in kind.__bases__ and type(model) is not KGEModel):
            keys = ("num_nodes", "num_relations", "hidden_channels", *kind.options)
            return {
                "model": name,
                "inverse_relations": getattr(model, "inverse_relations", False),
                "arguments": {key: getattr(model, key) for key in keys},
            }
    return None


def build(description: dict[str, Any], weights: dict[str, Tensor]) -> VectorModel:
    model = MODELS[description["model"]](**description["arguments"])
    model.inverse_relations = description["inverse_relations"]
    model.load_state_dict(weights)
    return model.eval()


def private_copy(model: KGEModel) -> KGEModel:
    """A copy to freeze. PyG's own models come back as their `VectorModel` twins."""
    description = describe(model)
    if description is None:
        return copy.deepcopy(model)
    return build(description, model.state_dict()).to(model.node_emb.weight.device)


def save_pretrained(model: KGEModel, folder: str | PathLike[str]) -> None:
    """Saves one of PyG's four models, or ConvE, as `config.json` and `model.safetensors`."""
    description = describe(model)
    if description is None:
        raise InputError(
            f"a {type(model).__name__} cannot be saved without its code; save its state_dict"
        )
    with locked(Path(folder)), replacing(Path(folder)) as scratch:
        dump_json(scratch / "config.json", description)
        dump_tensors(scratch / "model.safetensors", model.state_dict())


def from_pretrained(folder: str | PathLike[str]) -> VectorModel:
    """Loads what `save_pretrained` wrote, on the CPU and in evaluation mode."""
    folder = Path(folder)
    with reading(folder):
        _, description = read_json(current(folder, "config.json"))
        return build(description, read_tensors(current(folder, "model.safetensors"))[0])
