"""Starting, resuming and finishing a fit."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from torch_mhr.data import Vocabulary, ensure_splits, split_triples
from torch_mhr.derived.content import Content
from torch_mhr.errors import InputError
from torch_mhr.graph.derived import without_derived
from torch_mhr.graph.index import directed_relations, with_inverses
from torch_mhr.modes import full_precision
from torch_mhr.optim import Journal, distributed
from torch_mhr.ranking.answers import Answerer
from torch_mhr.ranking.ranker import check_features
from torch_mhr.run import OWN_PARTS, Run, cell_lists, graph_tensors
from torch_mhr.run_folder import CHECKPOINT, MANIFEST
from torch_mhr.settings import FitSettings, check_choice
from torch_mhr.training.adjusting import calibrate
from torch_mhr.training.deriving import derive
from torch_mhr.training.examples import collect
from torch_mhr.training.learning import of_relations
from torch_mhr.training.plan import default_minutes
from torch_mhr.training.presets import PRESETS
from torch_mhr.training.recipes import RECIPES, Recipe
from torch_mhr.training.stages import Stages

log = logging.getLogger("torch_mhr")

_ON_LOADING = 1500  # questions that calibrate a run of format 1: a few seconds


def choose_device(device: str | torch.device | None) -> torch.device:
    """By default a GPU, if there is one. Under torchrun, "cuda" is this process's own."""
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device) == "cuda" and "LOCAL_RANK" in os.environ:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from error


def _fingerprint(data: Data) -> str:
    digest = hashlib.sha256()
    for key in ("edge_index", "edge_type", "train_mask", "val_mask"):
        digest.update(data[key].cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _parts(keywords: dict[str, Any]) -> dict[str, Any]:
    """Takes the user's own code out of `keywords`. Where that is a setting, "own" stands for it."""
    parts: dict[str, Any] = {}
    if isinstance(keywords.get("features"), bool):
        keywords.setdefault("no_features", not keywords.pop("features"))
    if isinstance(recipe := keywords.get("method"), Recipe):
        parts["method"], keywords["method"] = recipe, "own"
        for name, value in recipe.keywords.items():
            keywords.setdefault(name, value)
    for name in OWN_PARTS:
        is_setting = name in ("scorer", "objective")
        if name in keywords and (callable(keywords[name]) or not is_setting):
            parts[name] = keywords.pop(name)
            keywords |= {name: "own"} if is_setting else {}
        elif keywords.get(name) == "own":
            raise InputError(f"pass your own {name} itself, not the word 'own'")
    if "features" in parts:
        parts["features"] = check_features(parts["features"])
    return parts


def _settings(keywords: Mapping[str, Any], saved: FitSettings | None) -> FitSettings:
    if keywords.get("preset") is not None:
        check_choice("preset", keywords["preset"], PRESETS)
        keywords = PRESETS[keywords["preset"]] | dict(keywords)
    if saved is None:
        return FitSettings().with_keywords(keywords)
    for name, value in keywords.items():
        alone = FitSettings().with_keywords({name: value})
        if getattr(saved, name, None) != getattr(alone, name, None) or (
            saved.with_keywords({name: value}) != saved
        ):
            raise InputError(f"the run to resume did not start with {name}={value!r}; leave it out")
    return saved


def with_splits(
    data: Data, vocabulary: Vocabulary, settings: FitSettings, featured: bool = False
) -> Data:
    """The tensors of `data` that a run keeps, with every split."""
    wanted = [vocabulary.relation(name)[0] for name in settings.relations]
    if settings.split_by == "entity" and "val_mask" in data and data.val_mask.any():
        raise InputError("split_by chooses how fit makes splits, but this graph has its own")
    whole, data = data, ensure_splits(data, settings.seed, wanted, settings.split_by)
    if featured and not data.val_mask.any():  # a tree: each of its triples would cut it apart
        data = ensure_splits(whole, settings.seed, wanted, "entity")
    trained = set(data.edge_type[data.train_mask].unique().tolist())
    for name, relation in zip(settings.relations, wanted, strict=True):
        if relation not in trained:
            raise InputError(f"relation {name!r} has no training triples")
    if not trained - {vocabulary.relation(name)[0] for name in settings.exclude_relations}:
        raise InputError("every relation is excluded, so there is nothing to walk")
    sizes = {"num_nodes": data.num_nodes, "num_relations": data.num_relations}
    return Data(**graph_tensors(data), **cell_lists(data), **sizes)


@torch.inference_mode(False)
def fit(
    load: Callable[[], Data],
    keywords: dict[str, Any],
    journal: Journal,
    *,
    resume: bool,
    overwrite: bool,
    device: torch.device,
    progress: bool,
) -> Run:
    """Checks what is quick to check, and only then loads the graph and trains."""
    # None asks for the default, except where it has a meaning of its own.
    keywords = {k: v for k, v in keywords.items() if v is not None or k == "max_actions"}
    parts, out = _parts(keywords), journal.folder
    settings = _settings(keywords, None)
    distributed.join(device)
    with journal.claiming(resume, overwrite) as start:
        finished = None
        if start == CHECKPOINT:
            journal.restore()
            settings = _settings(keywords, FitSettings(**journal.notes["settings"]))
        elif start == MANIFEST and out is not None:
            finished = load_run(out, device, {k: v for k, v in parts.items() if k != "method"})
            settings = _settings(keywords, finished.settings)
        for name in sorted(parts.keys() ^ journal.notes.setdefault("own", list(parts))):
            state = "no {} of your own" if name in parts else "your own {}: pass it again"
            raise InputError(f"the run to resume started with {state.format(name)}")

        whole = without_derived(load())
        vocabulary = Vocabulary.from_data(whole)
        content = Content(vocabulary) if settings.no_features else Content.of(whole, vocabulary)
        featured = bool(content.as_attributes() or settings.text_model)
        if settings.split_by == "entity" and not featured:
            raise InputError("without features, nothing can be said of an entity that is held out")
        featured &= finished is None or finished.derivation is not None
        data = with_splits(whole, vocabulary, settings, featured).to(device)
        fingerprint = _fingerprint(data)
        before = _fingerprint(finished.data) if finished else journal.notes.get("graph")
        if before not in (None, fingerprint):
            raise InputError(f"the run in {out} was started on other triples than these")
        if finished is not None:
            log.info("The run in %s has already finished.", out)
            return finished
        if journal.notes.setdefault("features", own := content.fingerprint()) != own:
            raise InputError(f"the run in {out} was started on other features than these")

        if settings.minutes is None and settings.steps is None:
            settings = settings.updated({"minutes": default_minutes(int(data.train_mask.sum()))})
            journal.notes["levels"] = True
            message = "No budget was given: fitting until validation levels off, %g min at most."
            log.warning(message, settings.minutes)
        journal.notes |= {"settings": asdict(settings), "graph": fingerprint}
        check_choice("method", settings.method, ["own"] if "method" in parts else RECIPES)
        recipe = parts.pop("method", None) or RECIPES[settings.method]
        with journal.showing(progress, settings.minutes and 60 * settings.minutes):
            derivation = derive(data, content, settings, journal) if featured else None
            if featured and derivation is None:  # the splits too are those of the triples alone
                data = with_splits(whole, vocabulary, settings).to(device)
            stages = Stages(data, vocabulary, settings, recipe, parts, journal, derivation)
            journal.checkpoint()
            run = stages.run()
        if out is not None and distributed.rank() == 0:
            run.save(out)
        return run


@torch.inference_mode(False)
@full_precision()
def load_run(folder: Path, device: torch.device, parts: dict[str, Any]) -> Run:
    """Opens a run. One of format 1 lacks the probability for any question, which is fitted here."""
    run = Run.load(folder, device, parts)
    walker, ranker = run.model
    if ranker is None or ranker.calibrator.measured or not run.held_out[0]:
        return run
    log.info("Calibrating a run of an earlier format. Save it again to skip this.")
    wanted = [run.vocabulary.relation(name)[0] for name in run.settings.relations]
    val = of_relations(split_triples(walker.data, "val"), wanted)
    held = with_inverses(val[:, ~walker.graph.has(*val)], walker.num_relations)
    if held.size(1):
        asked = directed_relations(wanted, walker.num_relations, device)
        arguments = held, asked, walker.twins.numel() == 0, Journal(), run.settings.seed
        examples = collect(
            "examples", Answerer(walker.frozen(), ranker), *arguments, most=_ON_LOADING
        )
        calibrate(ranker, examples, given_answer=False)
    return run
