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
from torch_geometric.nn import KGEModel

from torch_mhr.data import Vocabulary, ensure_splits
from torch_mhr.errors import InputError
from torch_mhr.kge.base import describe
from torch_mhr.optim import Journal, distributed
from torch_mhr.rewards import Reward
from torch_mhr.run_folder import CHECKPOINT, MANIFEST
from torch_mhr.settings import FitSettings, check_choice
from torch_mhr.training.plan import default_minutes
from torch_mhr.training.presets import PRESETS
from torch_mhr.training.run import Run, graph_tensors, unsavable
from torch_mhr.training.stages import Fit

log = logging.getLogger("torch_mhr")


def choose_device(device: str | torch.device | None) -> torch.device:
    """By default, this process's GPU if there is one."""
    if device in (None, "auto"):
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, dtype=torch.double, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from error


def _fingerprint(data: Data) -> str:
    digest = hashlib.sha256()
    for key in ("edge_index", "edge_type", "train_mask", "val_mask"):
        digest.update(data[key].cpu().contiguous().numpy().data)
    return digest.hexdigest()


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


def _with_splits(data: Data, vocabulary: Vocabulary, settings: FitSettings) -> Data:
    wanted = [vocabulary.relation(name)[0] for name in settings.relations]
    data = ensure_splits(data, settings.seed, wanted)
    trained = set(data.edge_type[data.train_mask].unique().tolist())
    for name, relation in zip(settings.relations, wanted, strict=True):
        if relation not in trained:
            raise InputError(f"relation {name!r} has no training triples")
    if not trained - {vocabulary.relation(name)[0] for name in settings.exclude_relations}:
        raise InputError("every relation is excluded, so there is nothing to walk")
    sizes = {"num_nodes": data.num_nodes, "num_relations": data.num_relations}
    return Data(**graph_tensors(data), **sizes)


def fit(
    load: Callable[[], Data],
    keywords: dict[str, Any],
    *,
    out: Path | None,
    resume: bool,
    overwrite: bool,
    device: torch.device,
    progress: bool,
    reward: Reward | None,
    spent: float,
) -> Run:
    """Checks what is quick to check, and only then loads the graph and trains."""
    journal = Journal(out, spent)
    keywords = {name: value for name, value in keywords.items() if _is_given(name, value)}
    own_scorer = keywords.get("scorer") if isinstance(keywords.get("scorer"), KGEModel) else None
    if own_scorer is not None:
        keywords["scorer"] = "own"
    settings = _settings(keywords, None)
    distributed.join(device)
    with journal.claiming(resume, overwrite) as start:
        finished = None
        if start == CHECKPOINT:
            journal.restore()
            settings = _settings(keywords, FitSettings(**journal.notes["settings"]))
        elif start == MANIFEST and out is not None:
            finished = Run.load(out, device)
            settings = _settings(keywords, finished.settings)

        data = load()
        vocabulary = Vocabulary.from_data(data)
        data = _with_splits(data, vocabulary, settings).to(device)
        fingerprint = _fingerprint(data)
        before = (
            _fingerprint(finished.data) if finished else journal.notes.get("graph", fingerprint)
        )
        if before != fingerprint:
            raise InputError(f"the run in {out} was started on other triples than these")
        if finished is not None:
            log.info("The run in %s has already finished.", out)
            return finished

        if (settings.scorer == "own") != (own_scorer is not None):
            raise InputError("this run uses a scorer of your own: pass the KGEModel as scorer")
        if own_scorer is not None and settings.inductive:
            raise InputError("an inductive reasoner takes no scorer")
        if reward is not None and settings.method == "guided":
            raise InputError('guided training uses no reward; pass method="rl-mhr" to use your own')
        if own_scorer is not None and not torch.equal(data.fact_mask, data.train_mask):
            log.warning(
                "fit held out some of the triples. If your scorer was trained on them, its "
                "metrics and probabilities are inflated: pass the splits that the scorer was "
                "trained with."
            )
        if own_scorer and out and settings.method == "guided" and describe(own_scorer) is None:
            raise unsavable(own_scorer)
        if settings.minutes is None and settings.steps is None:
            settings = settings.updated({"minutes": default_minutes(int(data.train_mask.sum()))})
            log.warning("No budget was given: fitting for up to %g min.", settings.minutes)
        journal.notes |= {"settings": asdict(settings), "graph": fingerprint}
        job = Fit(data, vocabulary, settings, journal, reward)
        journal.checkpoint()
        with journal.showing(progress, settings.minutes and 60 * settings.minutes):
            run = job.run(own_scorer)
        if out is not None and distributed.rank() == 0:
            run.save(out)
        return run


def _is_given(name: str, value: Any) -> bool:
    # None asks for the default, except where it has a meaning of its own.
    return value is not None or name == "max_actions"
