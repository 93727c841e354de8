"""The `Reasoner` class."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from types import FunctionType
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torch_mhr.data import load_kg
from torch_mhr.explain.explanation import Explanation
from torch_mhr.explain.results import Evaluation, Fact, Prediction, Results, write_csv
from torch_mhr.explain.rules import Rules
from torch_mhr.io.files import frame_queries
from torch_mhr.io.nodes import add_nodes
from torch_mhr.optim.journal import Callback, Journal
from torch_mhr.reasoner import discovering, evaluating, explaining, exporting, predicting, transfer
from torch_mhr.reasoner.discovering import DiscoverOptions
from torch_mhr.reasoner.engine import Engine
from torch_mhr.reasoner.predicting import PredictOptions
from torch_mhr.reasoner.steering import PathOptions, steered
from torch_mhr.run import Run
from torch_mhr.run_folder import claimed
from torch_mhr.settings import FitSettings, check_number
from torch_mhr.training.fit import choose_device, fit, load_run
from torch_mhr.walk import MHRWalker

Folder = str | PathLike[str]


def _rows(table: Any) -> Iterable[Any]:
    return frame_queries(table) if isinstance(table, pd.DataFrame) else table


class Reasoner:
    """Answers queries on a knowledge graph by name, with the paths behind each answer.

    Make one with `fit`, `load` or `from_walker`. Wherever an entity is asked for, give its id, its
    display name or, in a typed graph, `(type, id)`.
    """

    def __init__(self, run: Run, source: Any = None) -> None:
        self._run, self._engine = run, Engine(run)
        self._source = source if isinstance(source, Data | HeteroData) else None

    @classmethod
    def fit(
        cls,
        data: Any,
        *,
        nodes: Any = None,
        out: Folder | None = None,
        resume: bool = False,
        overwrite: bool = False,
        device: str | torch.device | None = None,
        progress: bool = True,
        callback: Callback | None = None,
        spent: float = 0.0,
        **settings: Any,
    ) -> "Reasoner":
        """Trains a reasoner.

        Args:
            data: Anything that `load_kg` takes, or a function that returns it.
            nodes: A node table, as for `load_kg`.
            out: A folder for checkpoints, the metrics log and the finished run.
            resume: Whether to continue the fit in `out`, with the settings that it began with.
            overwrite: Whether a run in `out` may be replaced.
            device: By default a GPU, if there is one.
            progress: Whether to show progress on standard error.
            callback: Gets each validation's row of the metrics log. If it returns True, training
                ends there, and the reasoner has the best weights so far.
            spent: Seconds of the time budget that are already used.
            **settings: Fields of `FitSettings` (such as `method`, `minutes`, `steps`, `seed` and
                `text_model`), of `WalkerSettings`, and of `ScorerSettings` behind `scorer_`.
                And parts of your own: `encoder`, `history`, `action_net`, `objective` and
                `reward` as for `MHRWalker`, a trained `KGEModel` as `scorer`, a list of
                `Feature`s as `features`, or a `Recipe` as `method`.
        """
        run = fit(
            lambda: load_kg(data() if isinstance(data, FunctionType) else data, nodes=nodes),
            settings,
            Journal(None if out is None else Path(out), spent, callback),
            resume=resume,
            overwrite=overwrite,
            device=choose_device(device),
            progress=progress,
        )
        return cls(run, data)

    @classmethod
    def load(
        cls, folder: Folder, device: str | torch.device | None = None, **parts: Any
    ) -> "Reasoner":
        """Opens a saved run, by default on a GPU if there is one.

        Args:
            **parts: The parts of your own that it has, newly built, under the keywords of `fit`.
                A run holds no code, only their weights, which are put into them.
        """
        return cls(load_run(Path(folder), choose_device(device), parts))

    @classmethod
    def from_walker(cls, walker: MHRWalker) -> "Reasoner":
        """A reasoner with a copy of a trained walker's weights, on its graph and with its names.

        Nothing is trained. Answers are ranked by path probability, as `walker.test` ranks them.
        """
        return cls(Run.of_walker(walker), walker.data)

    def save(self, folder: Folder, overwrite: bool = False) -> None:
        """Writes a self-contained run: the weights, the graph and its names."""
        with claimed(Path(folder), overwrite=overwrite):
            self._run.save(Path(folder))

    def with_graph(
        self,
        data: Any = None,
        nodes: Any = None,
        text_model: Folder | None = None,
        encoding: str = "utf-8",
    ) -> "Reasoner":
        """The same reasoner on another graph, matched by name, without retraining.

        A new entity borrows the embeddings of those that share its neighbours. A wholly new graph
        needs a reasoner that was fitted with `inductive=True`.

        Args:
            data: The whole graph; by default the one that `predict` walks now.
            nodes: A node table, whose new rows become entities with no edges.
            text_model: Where the run's text model is, if new texts need it and it has moved.
            encoding: That of `data` and `nodes`, if they are text files.
        """
        graph = load_kg(transfer.walked(self._run) if data is None else data, encoding=encoding)
        if nodes is not None:
            add_nodes(graph, nodes, "nodes", encoding, required=True, all_new=True)
        return Reasoner(transfer.moved_to(self._run, graph, text_model=text_model), data)

    def predict(
        self, head: Any = None, relation: Any = None, tail: Any = None, **options: Any
    ) -> Prediction:
        """Answers (head, relation, ?), (?, relation, tail) or (head, ?, tail).

        Args:
            **options: Fields of `PredictOptions`, such as `top`, `candidates` and `avoid`.
        """
        query = predicting.parse(self._engine, head, relation, tail)
        checked = PredictOptions().updated(options)
        with torch.inference_mode():  # one query's time is mostly torch's overhead for each call
            return next(predicting.predictions(self._engine, [query], checked))

    def predict_stream(self, queries: Any, **options: Any) -> Iterator[Prediction]:
        """`predict_batch`, yielding predictions as they are made."""
        parsed = (predicting.parse_leniently(self._engine, query) for query in _rows(queries))
        return predicting.predictions(self._engine, parsed, PredictOptions().updated(options))

    def predict_batch(self, queries: Any, **options: Any) -> Results[Prediction]:
        """Answers many queries. One with an unknown name gets an `error` in place of answers.

        Args:
            queries: A DataFrame, or `(head, relation, tail)` tuples, with None or "?" for the end
                that is asked for.
            **options: As for `predict`.
        """
        return Results(self.predict_stream(queries, **options))

    def discover(self, relation: Any, **options: Any) -> Results[Fact]:
        """The `top` pairs of a relation, across the whole graph, that no split states.

        Args:
            **options: Fields of `DiscoverOptions`, such as `top`, `per_entity` and `avoid`.
        """
        checked = DiscoverOptions().updated(options)
        return Results(discovering.discover(self._engine, relation, checked))

    def _steered(self, options: dict[str, Any]) -> Engine:
        return steered(self._engine, PathOptions().updated(options))

    def explain(
        self,
        head: Any,
        relation: Any,
        tail: Any,
        paths: int = 5,
        assume_answer: bool = False,
        **options: Any,
    ) -> Explanation:
        """The evidence for any triple. One that the graph states is explained without its edge.

        Args:
            **options: Fields of `PathOptions`.
        """
        check_number("paths", paths, 1, 1000)
        return explaining.explain(
            self._steered(options),
            (head, relation, tail),
            paths,
            assume_answer,
            self.data if self._source is None else self._source,
        )

    def score(
        self, triples: Any, paths: int = 1, assume_answer: bool = False, **options: Any
    ) -> Results[Fact]:
        """Checks facts: the score, rank and best paths of each `(head, relation, tail)`.

        One with an unknown name gets an `error` in place of a score.

        Args:
            **options: Fields of `PathOptions`.
        """
        check_number("paths", paths, 1, 1000)
        engine = self._steered(options)
        facts = Results(explaining.parse_leniently(engine, triple) for triple in _rows(triples))
        explaining.judge(engine, facts, paths, assume_answer)
        return facts

    def rules(self, relation: Any = None, top: int = 5, facts_only: bool = False) -> Rules:
        """The `top` relation patterns that the walker relies on, for one relation or for each."""
        check_number("top", top, 1)
        engine = self._steered({"facts_only": facts_only})
        return explaining.rules(engine, [] if relation is None else [relation], top)

    def evaluate(
        self,
        split: str = "test",
        part: str = "all",
        beam_size: int | None = None,
        facts_only: bool = False,
        ranks: Folder | None = None,
    ) -> Evaluation:
        """Filtered MRR and Hits@1, 3 and 10, for tails, heads and both, and for each relation.

        Beside them are a bootstrap interval, two untrained baselines, and a backtest of the
        probabilities.

        Args:
            split: "test", "valid" or "valid+test".
            part: "all", or "walker" or "scorer" alone.
            beam_size: By default, the run's.
            facts_only: Whether paths take no derived step.
            ranks: A CSV file for the result's `ranks`.
        """
        engine = self._steered({"facts_only": facts_only})
        result = evaluating.evaluate(engine, split, part, beam_size)
        if ranks is not None:
            write_csv(result.ranks, ranks)
        return result

    def export(self, out: Folder, overwrite: bool = False) -> None:
        """Writes the splits, the names and the embeddings into a folder, as tables."""
        exporting.export(self._engine, self.embeddings(), Path(out).expanduser(), overwrite)

    def embeddings(self) -> Tensor:
        """One vector an entity, [num_nodes, width]: the scorer's if there is one, or the walker's.

        An entity that is numbered after all those that have a fact gets zeros.
        """
        walker = self.walker
        table = walker.entity_vectors() if walker.scorer is None else walker.scorer.table()
        table = table[: walker.given.num_nodes]
        return torch.nn.functional.pad(table, (0, 0, 0, self._run.data.num_nodes - len(table)))

    @property
    def data(self) -> Data:
        """The graph, with its names, and the splits and features that were used."""
        return self._run.named_data()

    @property
    def walker(self) -> MHRWalker:
        """The trained walker, on the training split."""
        return self._run.model.walker

    @property
    def settings(self) -> FitSettings:
        """What `fit` was given. `walker.settings` has what it chose for the graph."""
        return self._run.settings

    @property
    def history(self) -> pd.DataFrame:
        """The metrics log: one row a validation."""
        return pd.DataFrame(self._run.history)

    def __repr__(self) -> str:
        data = self._run.data
        sizes = f"{data.num_nodes:,} entities, {data.num_relations:,} relations"
        return f"Reasoner({self.settings.method}, {sizes})"
