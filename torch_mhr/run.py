"""A fitted model with its graph and names, and what of it is saved."""

import copy
import logging
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_mhr import storage
from torch_mhr.data import Vocabulary, split_triples
from torch_mhr.derived.content import Content
from torch_mhr.derived.derivation import Derivation
from torch_mhr.errors import InputError
from torch_mhr.graph.columns import LISTS
from torch_mhr.graph.derived import given_sizes, without_derived
from torch_mhr.graph.index import Sizes
from torch_mhr.graph.triples import MASKS, from_splits
from torch_mhr.kge import Scorer
from torch_mhr.kge.base import build, describe
from torch_mhr.kge.features import FeatureModel
from torch_mhr.migrations import migrated
from torch_mhr.nn.policy import PARTS
from torch_mhr.optim import seeded
from torch_mhr.ranking.feature_scores import FeatureScores
from torch_mhr.ranking.ranker import FEATURES, Ranker, check_features
from torch_mhr.run_folder import GRAPH, NAMES, WEIGHTS, read_run, write_run
from torch_mhr.settings import DEFAULT_PART_OF, FitSettings, check_choice
from torch_mhr.storage import Tensors, under_prefix, with_prefix
from torch_mhr.walk import MHRWalker

log = logging.getLogger("torch_mhr")

OWN_PARTS = (*PARTS, "scorer", "features", "reward", "objective")
"""The keywords under which a user's own code is passed."""
_GRAPH_TENSORS = (
    *("edge_index", "edge_type", *MASKS, "fact_mask", "node_type"),
    *("val_neg", "test_neg", "false_triples", "false_split", "edge_cells"),
)


def graph_tensors(data: Data) -> Tensors:
    return {key: data[key] for key in _GRAPH_TENSORS if key in data}


def cell_lists(data: Data) -> dict[str, list[str]]:
    """What `edge_cells` needs beside it."""
    return {key: data[key] for key in LISTS if key in data}


def visible_part(data: Data, sizes: Sizes, derivation: Derivation | None = None) -> Data:
    """The training and validation triples alone: nothing that is fitted can see a test triple."""
    train, val = split_triples(data, "train"), split_triples(data, "val")
    types = data.node_type[: sizes.num_nodes] if "node_type" in data else None
    splits = {"train": train, "val": val[:, sizes.cover(val)]}
    part = from_splits(splits, node_type=types, **sizes._asdict())
    return part if derivation is None else derivation.added_to(part)


class Model(NamedTuple):
    """One set of weights: a walker, with its scorer, and perhaps a ranker."""

    walker: MHRWalker
    ranker: Ranker | None

    def tensors(self) -> Tensors:
        modules = {"walker": self.walker, "scorer": self.walker.scorer, "ranker": self.ranker}
        return {
            f"{name}.{key}": value.clone()  # a user's modules may share memory
            for name, module in modules.items()
            if module is not None
            for key, value in module.state_dict().items()
        }

    def twin(self) -> "Model":
        """A copy to train on. A policy with the user's parts is shared, and trained no more."""
        walker = self.walker.on(self.walker.triples)
        walker.moving_average = walker.moving_average.clone()
        if not walker.policy.own_parts():
            walker.policy = copy.deepcopy(walker.policy)
        return Model(walker, copy.deepcopy(self.ranker))


@dataclass
class Run:
    """Everything that prediction needs.

    Without a `derivation`, the walker's sizes end at the last entity and relation of the training
    split, so they may be smaller than the graph's.
    """

    settings: FitSettings
    data: Data  # with all three masks and fact_mask
    vocabulary: Vocabulary
    model: Model  # never trained on a held-out split
    history: list[dict[str, Any]]
    held_out: tuple[int, int]  # the sizes of the validation and test splits that it was fitted with
    final: Model | None = None  # trained on, on all of the user's facts, where `fit` held some out
    seen: Tensor | None = None  # once on another graph: the hashes of what it was fitted on
    derivation: Derivation | None = None

    def save(self, folder: Path) -> None:
        """Replaces the run in a folder that the caller has claimed."""
        walker, ranker = self.model
        weights = self.model.tensors() | {"twins": walker.twin_pairs()}
        weights |= with_prefix("final", self.final.tensors()) if self.final else {}
        weights |= {} if self.seen is None else {"seen": self.seen}
        scorer = walker.scorer and describe(walker.scorer.model)
        own = {"scorer": walker.scorer and not scorer, "reward": walker.reward}
        manifest = {
            "settings": asdict(self.settings),
            "walker": asdict(walker.settings),
            "sizes": walker.given,
            "excluded": list(walker.exclude_relations),
            "scorer": scorer,
            "features": ranker and list(ranker.features),
            "own": [*walker.policy.own_parts(), *(name for name, part in own.items() if part)],
            "held_out": self.held_out,
            "history": self.history,
        }
        files: Any = {
            GRAPH: graph_tensors(self.data),
            NAMES: self.vocabulary.to_json() | cell_lists(self.data),
        }
        if self.derivation is not None:
            plain, tensors = self.derivation.saved()
            files[NAMES]["derived"] = plain
            files[GRAPH] |= with_prefix("derived", tensors)
        if ranker is not None and ranker.feature_scores is not None:
            manifest["feature_scorer"] = ranker.feature_scores.scorer.model.arguments()
        write_run(folder, manifest, files | {WEIGHTS: weights}, self.history)

    @classmethod
    def load(cls, folder: Path, device: torch.device, parts: dict[str, Any]) -> "Run":
        """`parts` are the user's modules, which get their saved weights, and functions."""
        saved = read_run(folder)
        with storage.reading(folder), seeded(device, "load"):
            _, manifest, files = migrated(saved)
            plain, derivation = files[NAMES].pop("derived", None), None
            lists = {key: files[NAMES].pop(key) for key in LISTS if key in files[NAMES]}
            vocabulary, weights = Vocabulary.from_json(files[NAMES]), files[WEIGHTS]
            if plain is not None:
                tensors = under_prefix("derived", files[GRAPH])
                derivation = Derivation.restored(plain, tensors, vocabulary)
            sizes = {
                "num_nodes": vocabulary.num_entities,
                "num_relations": vocabulary.num_relations,
            }
            data = Data(**graph_tensors(files[GRAPH]), **sizes).to(device).update(lists)
            visible = visible_part(data, Sizes(*manifest["sizes"]), derivation)
            model = _built(manifest, weights, visible, parts)
            final = None
            if later := under_prefix("final", weights):
                final = model.twin()
                if final.walker.scorer is not None and manifest["scorer"]:
                    final.walker.scorer = copy.deepcopy(final.walker.scorer)
                _fill(final, later)
            seen = weights["seen"].to(device) if "seen" in weights else None
            settings = FitSettings(**manifest["settings"])
            return cls(
                settings,
                data,
                vocabulary,
                model,
                manifest["history"],
                tuple(manifest["held_out"]),
                final,
                seen,
                derivation,
            )

    @classmethod
    def of_walker(cls, walker: MHRWalker) -> "Run":
        if not isinstance(walker, MHRWalker):
            raise InputError(f"walker must be an MHRWalker, not {type(walker).__name__}")
        given, sizes, derivation = without_derived(walker.data), walker.given, None
        vocabulary = Vocabulary.from_data(given)
        if given is not walker.data:
            derivation = Derivation.found_in(walker.data, Content.of(given, vocabulary))
        train = (
            given.train_mask if "train_mask" in given else torch.ones_like(given.edge_type).bool()
        )
        masks = {"train_mask": train, "val_mask": train & False, "test_mask": train & False}
        tensors = masks | graph_tensors(given) | {"fact_mask": train.clone()}
        data = (
            Data(**tensors, **sizes._asdict()).to(walker.triples.device).update(cell_lists(given))
        )
        own = walker.on()
        own.policy, own.data = copy.deepcopy(walker.policy), visible_part(data, sizes, derivation)
        model = Model(own.eval(), None)
        return cls(
            FitSettings(method="own"), data, vocabulary, model, [], (0, 0), derivation=derivation
        )

    def named_data(self) -> Data:
        """The graph, with the names that `load_kg` would give it, and the features in use."""
        data, names = copy.copy(self.data), self.vocabulary
        lists = {
            "node_names": names.entity_names,
            "node_labels": names.entity_labels,
            "node_type_names": names.type_names,
            "relation_names": names.relation_names,
            "relation_labels": names.relation_labels,
        }
        lists |= self.derivation.content.as_attributes() if self.derivation else {}
        return data.update({key: value for key, value in lists.items() if value is not None})


def _missing(name: str, *_: Any) -> NoReturn:
    raise InputError(
        f"this run has a part of your own, whose code is not saved: build it, and pass it to "
        f"Reasoner.load as {name}"
    )


def _built(manifest: dict[str, Any], weights: Tensors, data: Data, parts: dict[str, Any]) -> Model:
    parts, own = {name: part for name, part in parts.items() if part is not None}, manifest["own"]
    settings = dict(manifest["walker"])
    features = {each.name: each for each in check_features(parts.pop("features", []))}
    names, built_in = manifest["features"] or [], {}
    if "feature_scorer" in manifest:
        built_in[FeatureScores.name] = FeatureScores(
            FeatureModel(**manifest["feature_scorer"]), data.num_relations
        )
    usable = [*own, *names, *["objective"] * (settings["objective"] == "own")]
    usable += ["scorer"] * bool(manifest["scorer"])
    for name in [*parts, *features]:
        if name not in features:
            check_choice("part", name, OWN_PARTS)
        if name not in usable:
            raise InputError(f"this run was fitted with no {name} of your own")
    for name in [*own, *names]:
        # Only training needs a reward and, without a ranker, the scorer.
        if name not in {
            *parts,
            *features,
            *FEATURES,
            *built_in,
            "reward",
            *["scorer"] * (not names),
        }:
            _missing(name if name in own else f"features, under the name {name!r}")
    if "reward" in own:
        parts.setdefault("reward", partial(_missing, "reward"))

    sizes, scorer = (data.num_nodes, data.num_relations), parts.pop("scorer", None)
    known = given_sizes(data)._replace(num_nodes=0) if "derived_kinds" in data else None
    if scorer is not None:
        _put("scorer", scorer, under_prefix("scorer.model", weights))
        scorer = Scorer(scorer, *sizes, known=known)
    elif manifest["scorer"] is not None:
        kge = build(manifest["scorer"], under_prefix("scorer.model", weights))
        scorer = Scorer(kge.requires_grad_(False), *sizes, copy=False, known=known)
    elif "scorer" in own:
        log.warning("This run's scorer is your own: to train on with its reward, pass it to load.")
    if scorer is not None:
        scorer.calibration = weights["scorer.calibration"]
    for name in parts.keys() & PARTS:
        _put(name, parts[name], under_prefix(f"walker.policy.{name}", weights))
    options = {"exclude_relations": manifest["excluded"], "twins": weights["twins"]}
    settings = {k: v for k, v in settings.items() if DEFAULT_PART_OF.get(k) not in own}
    walker = MHRWalker(data, scorer, init_from_scorer=False, **options, **settings | parts)
    ranker = None
    if names:
        used = [(features | built_in).get(name) or FEATURES[name]() for name in names]
        ranker = Ranker(sizes[1], used, weights["ranker.lin2"].size(1))
    model = Model(walker.eval(), ranker and ranker.to(walker.triples.device).eval())
    _fill(model, weights)
    return model


def _put(name: str, module: Any, weights: Tensors) -> None:
    try:
        module.load_state_dict(weights)
    except (RuntimeError, AttributeError) as error:
        raise InputError(f"the {name} that was passed is not like the saved one: {error}") from None


def _fill(model: Model, weights: Tensors) -> None:
    modules = {"walker": model.walker, "scorer": model.walker.scorer, "ranker": model.ranker}
    for name, module in modules.items():
        if module is not None:
            module.load_state_dict(under_prefix(name, weights))
