"""What a reasoner returns: objects that print, display in a notebook and convert."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from os import PathLike
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from torch_mhr.errors import printable
from torch_mhr.storage import dump_lines, output

Id = str | int
_BAND = "  probability {from:.2f} to {to:.2f}: {promised:,.0f} promised, {hits:,} came true"
_SIDES = "tail", "head", "both"


class Entity(NamedTuple):
    """An entity: its position in the graph, the user's id, its display name and its type."""

    number: int
    id: Id
    label: str
    type: str | None = None

    def __str__(self) -> str:
        return printable(self.label)

    def to_json(self, key: str, type_key: str | None = None) -> dict[str, Id]:
        typed = {} if self.type is None else {type_key or f"{key}_type": self.type}
        return {key: self.id, **typed}


class Relation(NamedTuple):
    """A relation: its position in the graph, the user's id and a short name.

    One that no file states is `derived`: "mentions", "similar" or "attribute".
    """

    number: int
    id: Id
    label: str
    derived: str | None = None

    def __str__(self) -> str:
        return printable(self.label)


class Step(NamedTuple):
    """One fact as the user's data has it; `inverse` if it was walked from tail to head.

    Or a derived edge, with the `words` that it was derived from, if there are any.
    """

    head: Entity
    relation: Relation
    tail: Entity
    inverse: bool
    words: str | None = None
    attributes: tuple[tuple[str, str], ...] = ()  # the other columns of the fact's row

    @property
    def derived(self) -> str | None:
        return self.relation.derived

    @property
    def start(self) -> Entity:
        return self.tail if self.inverse else self.head

    @property
    def end(self) -> Entity:
        return self.head if self.inverse else self.tail

    def to_json(self) -> dict[str, Any]:
        return {
            **self.head.to_json("head"),
            "relation": self.relation.id,
            **self.tail.to_json("tail"),
            "inverse": self.inverse,
            **({} if self.derived is None else {"derived": self.derived}),
            **({} if self.words is None else {"words": self.words}),
            **({"attributes": dict(self.attributes)} if self.attributes else {}),
        }


def arrow(relation: Relation, inverse: bool) -> str:
    if relation.derived == relation.label == "similar":
        return f"~[{relation}]~"
    line = "~" if relation.derived else "-"
    return f"<{line}[{relation}]{line}" if inverse else f"{line}[{relation}]{line}>"


class Path(NamedTuple):
    """A chain of facts from the known end of a query, and the walker's log-probability of it."""

    steps: tuple[Step, ...]
    log_prob: float

    def __str__(self) -> str:
        hops = (f"{arrow(step.relation, step.inverse)} {step.end}" for step in self.steps)
        return " ".join([str(self.steps[0].start), *hops])

    def lines(self, indent: str) -> list[str]:
        """The path in a list of results, above its `notes` if a row has other columns."""
        notes = self.notes() if any(step.attributes for step in self.steps) else []
        return [f"{indent}{self}", *(f"{indent}  {note}" for note in notes)]

    def notes(self) -> list[str]:
        """A line for each step that has words behind it, or other columns in its row."""
        forms = {
            "mentions": "{0.head}: “{1}”",
            "similar": "{0.head} and {0.tail} share “{1}”",
            "attribute": "{0.head} has the {0.relation} {1}",
        }
        lines = []
        for step in self.steps:
            if step.derived and step.words:
                lines.append(forms[step.derived].format(step, printable(step.words)))
            elif step.attributes:
                cells = printable(", ".join(f"{name} {value}" for name, value in step.attributes))
                lines.append(f"{step.head} {arrow(step.relation, False)} {step.tail}: {cells}")
        return lines

    def to_json(self) -> dict[str, Any]:
        return {"steps": [step.to_json() for step in self.steps], "log_prob": self.log_prob}


class Answer(NamedTuple):
    """An entity with its score, a log-probability that orders the answers, and its paths.

    `probability` is the chance that the answer is among the facts held out of training: a cautious
    estimate of its being true. `known` names the split that already states it, if any.
    """

    entity: Any  # an `Entity`; or a `Relation`, if that was asked for
    score: float
    probability: float | None
    paths: list[Path]
    known: str | None = None

    @property
    def relation(self) -> Relation | None:
        """The answer to (head, ?, tail)."""
        return self.entity if isinstance(self.entity, Relation) else None

    def summary(self) -> str:
        known = f"  (known: {self.known})" if self.known else ""
        if self.probability is None:
            return f"score {self.score:.2f}{known}"
        return f"held-out probability {self.probability:.2f}{known}"

    def to_json(self) -> dict[str, Any]:
        optional = {"probability": self.probability, "known": self.known}
        is_entity = isinstance(self.entity, Entity)
        named = self.entity.to_json("entity", "type") if is_entity else {"relation": self.entity.id}
        return {
            **named,
            "label": self.entity.label,
            "score": self.score,
            **{key: value for key, value in optional.items() if value is not None},
            "paths": [path.to_json() for path in self.paths],
        }

    def row(self) -> dict[str, Any]:
        return self.to_json() | {
            "probability": self.probability,
            "known": self.known,
            "paths": " | ".join(map(str, self.paths)),
        }


def _as_text(cell: Any) -> Any:
    # A spreadsheet would run a cell that starts like a formula.
    risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
    return f"'{cell}" if risky else cell


def write_csv(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Writes `table`. A cell that starts like a formula gets a leading apostrophe."""
    texts = table.select_dtypes(exclude="number").map(_as_text)
    table = pd.concat([texts, table.select_dtypes("number")], axis=1)[table.columns]
    # Readers also end a row or a cell at these, for which the writer alone adds no quotes.
    splits = any(isinstance(c, str) and re.search("[\r\t;]", c) for c in texts.to_numpy().flat)
    quoting = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    with output(path) as scratch:
        table.rename(columns=_as_text).to_csv(scratch, index=False, quoting=quoting)


class Result:
    """The conversions that all results share."""

    def rows(self) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """The result as a table."""
        return pd.DataFrame(self.rows())

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Writes `to_frame`. A cell that starts like a formula gets a leading apostrophe."""
        write_csv(self.to_frame(), path)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False, float_format="{:.3f}".format, na_rep="")


T = TypeVar("T", bound=Any)


class Results(Result, list[T]):
    """A list of results."""

    def rows(self) -> Iterable[dict[str, Any]]:
        return (row for result in self for row in result.rows())

    def to_json(self) -> list[Any]:
        """Plain lists and dicts, as the command line prints them."""
        return [result.to_json() for result in self]

    def to_jsonl(self, path: str | PathLike[str]) -> None:
        """Writes one line of JSON a result."""
        with output(path) as scratch:
            dump_lines(scratch, (result.to_json() for result in self))

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "(none)"


@dataclass(repr=False)
class Prediction(Result):
    """One query's answers, best first. Index or iterate it to get each `Answer`."""

    query: dict[str, Any]
    """The `head`, `relation` and `tail`, with None for the end that is asked for."""
    title: str
    answers: list[Answer]
    abstain: bool = False
    """Whether the reasoner does not know: it found nothing, or trusts no answer enough."""
    error: str | None = None
    """Why a query of a batch could not be asked."""

    def __getitem__(self, index: int) -> Answer:
        return self.answers[index]

    def __len__(self) -> int:
        return len(self.answers)

    def __str__(self) -> str:
        lines = [printable(self.title)]
        if self.error is not None:
            lines.append(f"  Error: {printable(self.error)}")
        elif not self.answers:
            lines.append("  I don't know: no path leads to a new answer.")
        elif self.abstain:
            lines.append("  I don't know. These are the best guesses:")
        labels = [answer.entity.label for answer in self.answers]
        for rank, answer in enumerate(self.answers, 1):
            entity = answer.entity
            clash = f" [{printable(entity.id)}]" if labels.count(entity.label) > 1 else ""
            lines.append(f"{rank:3}. {entity}{clash}  {answer.summary()}")
            lines += [line for path in answer.paths for line in path.lines(" " * 7)]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, as the command line prints them."""
        return {
            "query": self.query,
            "answers": [answer.to_json() for answer in self.answers],
            "abstain": self.abstain,
            **({} if self.error is None else {"error": self.error}),
        }

    def rows(self) -> Iterable[dict[str, Any]]:
        if not self.answers:
            return [
                {
                    "question": self.title,
                    "label": None,
                    **self.query,
                    "abstain": self.abstain,
                    "error": self.error,
                }
            ]
        return (
            {"question": self.title, "label": answer.entity.label, **self.query, "rank": rank}
            | {**answer.row(), "abstain": self.abstain}
            for rank, answer in enumerate(self.answers, 1)
        )


@dataclass(repr=False)
class Fact(Result):
    """A triple with the reasoner's opinion of it. `answer` is None if no path supports it."""

    head: Entity
    relation: Relation
    tail: Entity
    answer: Answer | None
    rank: int | None = None
    """Its place among the new answers to (head, relation, ?)."""
    known: str | None = None
    """The split that states it, if any."""
    error: str | None = field(default=None, kw_only=True)
    """Why a triple that was given to `score` could not be judged."""

    @property
    def title(self) -> str:
        return f"{self.head} {arrow(self.relation, False)} {self.tail}"

    def __str__(self) -> str:
        if self.error is not None:
            return f"{self.title}  Error: {printable(self.error)}"
        if self.answer is None:
            return f"{self.title}  no path found"
        paths = (line for path in self.answer.paths for line in path.lines("    "))
        return "\n".join([f"{self.title}  {self.answer.summary()}", *paths])

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, as the command line prints them."""
        answer = self.answer
        return {
            **self.head.to_json("head"),
            "relation": self.relation.id,
            **self.tail.to_json("tail"),
            "score": answer and answer.score,
            "probability": answer and answer.probability,
            "rank": self.rank,
            "known": self.known,
            "paths": [path.to_json() for path in answer.paths] if answer else [],
            **({} if self.error is None else {"error": self.error}),
        }

    def rows(self) -> Iterable[dict[str, Any]]:
        paths = " | ".join(map(str, self.answer.paths)) if self.answer else ""
        ends: Any = {"head": self.head, "relation": self.relation, "tail": self.tail}
        labels = {f"{key}_label": own.label for key, own in ends.items()}
        return [labels | Fact.to_json(self) | {"paths": paths}]


class Evaluation(Result, dict[str, Any]):
    """Metrics, indexed like their JSON: `result["tail"]["mrr"]`."""

    ranks: pd.DataFrame
    """Each triple that counts, with the filtered rank of its tail and of its head."""

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, as the command line prints them."""
        return dict(self)

    def rows(self) -> Iterable[dict[str, Any]]:
        return ({"direction": side, **self[side]} for side in _SIDES)

    def per_relation(self) -> pd.DataFrame:
        """One row for each relation and direction."""
        return pd.DataFrame(
            {"relation": printable(relation), "direction": side, **_readable(metrics)}
            for relation, sides in self["relations"].items()
            for side, metrics in sides.items()
        )

    def __str__(self) -> str:
        protocol, table = self["protocol"], pd.DataFrame(map(_readable, self.rows()))
        for name, sides in self["baselines"].items():
            table[name] = [sides[side]["mrr"] for side in _SIDES]
        lines = [
            f"{protocol['split']} split, {protocol['ranking']}; {protocol['ties']}",
            table.to_string(index=False, float_format="{:.3f}".format),
            "The interval is a 95% bootstrap's. The last two columns are untrained baselines' MRR.",
            *protocol["notes"],
        ]
        top = self.get("top_answers", {})
        if "curve" in top:
            error = top["calibration_error"]
            lines.append(f"Calibration error of top answers, assuming an answer: {error:.3f}")
        elif top:
            lines.append(", ".join(f"{name} {value:.3f}" for name, value in top.items()))
        if "backtest" in self:
            lines.append("Backtest: this split's hits among the top ten answers to any question")
            lines += [_BAND.format(**band) for band in self["backtest"]]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def _readable(metrics: dict[str, Any]) -> dict[str, Any]:
    return metrics | {"mrr_interval": "{:.3f} to {:.3f}".format(*metrics["mrr_interval"])}
