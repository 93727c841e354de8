"""Lays paths out from left to right, and fills the page templates."""

import re
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader

from torch_mhr.errors import printable
from torch_mhr.explain.results import Entity, Path, Relation

_BOX_WIDTH, _GAP, _ROW, _LINE, _MARGIN = 132, 140, 84, 15, 12


class Box(NamedTuple):
    x: float  # of the centre
    y: float
    lines: list[str]
    title: str
    end: bool
    value: bool = False  # of an attribute

    @property
    def width(self) -> int:
        return _BOX_WIDTH

    @property
    def height(self) -> int:
        return _LINE * len(self.lines) + 14


class Line(NamedTuple):
    points: str
    x: float  # of the label
    y: float
    lines: list[str]
    title: str
    backwards: bool
    kind: str
    derived: str | None = None
    quote: tuple[str, ...] = ()


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    lines: list[Line]


def _wrapped(text: str, width: int) -> list[str]:
    # Ids have no spaces, so they may also break after their separators.
    lines = [""]
    for word in re.findall(rf"[^ _/:]{{1,{width}}}[ _/:]?|[ _/:]", printable(text)):
        if lines[-1] and len(lines[-1]) + len(word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return lines if len(lines) <= 3 else [*lines[:2], lines[2][: width - 1] + "…"]


def lay_out(head: Entity, relation: Relation, tail: Entity, paths: list[Path]) -> Drawing:
    """One row a path between the head and the tail, under the triple in question."""
    columns = max([2, *(len(path.steps) for path in paths)])
    left, span = _MARGIN + _BOX_WIDTH / 2, columns * (_BOX_WIDTH + _GAP)
    top, middle = _MARGIN + 40, _MARGIN + 40 + _ROW * (len(paths) + 1) / 2 * bool(paths)

    def box(entity: Entity, x: float, y: float, end: bool = False) -> Box:
        return Box(x, y, _wrapped(entity.label, 18), printable(entity.id), end)

    def line(a: Box, b: Box, y: float, label: Relation, backwards: bool, kind: str) -> Line:
        start, end, bend = a.x + _BOX_WIDTH / 2, b.x - _BOX_WIDTH / 2, 26
        # Lines leave the two shared boxes at different heights, so that arrowheads stay apart.
        start_y, end_y = (own.y + (y - own.y) * 24 / (_ROW * (len(paths) + 1)) for own in (a, b))
        corners = [(start, start_y), (start + 10, start_y), (start + bend, y), (end - bend, y)]
        corners += [(end - 10, end_y), (end, end_y)]
        points = " ".join(f"{x:.0f},{y:.0f}" for x, y in corners)
        text = _wrapped(label.label, max(int((end - start - 2 * bend) / 6), 15))
        return Line(
            points, (start + end) / 2, y, text, printable(label.id), backwards, kind, label.derived
        )

    first, last = box(head, left, middle, True), box(tail, left + span, middle, True)
    boxes, lines = [first, last], [line(first, last, top, relation, False, "claim")]
    for number, path in enumerate(paths, 1):
        y, steps = top + number * _ROW, path.steps
        inner = [box(s.end, left + span * n / len(steps), y) for n, s in enumerate(steps[:-1], 1)]
        for at, step in enumerate(steps[:-1]):
            inner[at] = inner[at]._replace(value=step.derived == "attribute" and not step.inverse)
        chain, kind = [first, *inner, last], "best" if number == 1 else "other"
        boxes += inner
        for step, a, b in zip(steps, chain, chain[1:], strict=False):
            own = line(a, b, y, step.relation, step.inverse, "derived" if step.derived else kind)
            quote = _wrapped(f"“{step.words}”", int(b.x - a.x - _BOX_WIDTH - 20) // 6)
            lines.append(own._replace(quote=tuple(quote)) if step.words else own)
    return Drawing(int(span + 2 * left), top + _ROW * len(paths) + 44, boxes, lines)


@cache
def _templates() -> Environment:
    loader = PackageLoader("torch_mhr.explain")
    return Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)
