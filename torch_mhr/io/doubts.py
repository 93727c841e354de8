"""Refuses a reading that makes no sense as a graph, and names the option that mends it."""

from collections import Counter

import torch
from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import all_triples, degrees
from torch_mhr.io.columns import TRIPLES, is_header_word
from torch_mhr.io.heading import are_directions
from torch_mhr.io.layout import too_wide
from torch_mhr.io.marks import NUMBER, are_fractions, is_mark
from torch_mhr.io.merge import Part, located, named_like
from torch_mhr.io.table import Table

FEW = 8  # fewer values than this say little about a column
# The header that says what each option says, for files that need different options.
HEADERS = {
    "1,3,2": "head, tail, relation",
    "2,1,3": "relation, head, tail",
    "1,-,2": "head, tail, weight",
    "1,-,2 --header": "head, tail, weight",
    "1,-,3": "head, weight, tail",
}
Problem = tuple[str, dict[str, str]]  # what is odd; and for each value of columns, when it is right


def check_files(parts: list[Part], chosen: bool) -> None:
    """Checks each table on its own and against the others; ``chosen`` if columns were given."""
    tables = [
        (p, p.table) for p in parts if p.table and p.table.heading.width and len(p.table.codes)
    ]
    if chosen or not tables:
        return
    one_relation = len({name for part, _ in tables for name in part.graph.relation_names}) == 1
    for part, table in tables:
        _check_relation_column(part, table, one_relation)
        _check_alike(part, table, *tables[0])
        heading = table.heading
        if heading.guessed and heading.marks and heading.header is None:
            marks = set(table.spare[heading.marks[0]])
            if not all(map(is_mark, marks)) or not any(other.false for other in parts):
                raise too_wide(f"{part.where}, line {table.first_line or 1}", 4, TRIPLES)

    # A held-out file is often too small to judge, and was just compared with the first.
    judged = [(part, table) for part, table in tables if "train" in part.splits] or tables
    problems = [_problem(part.graph, table, len(parts) == 1) for part, table in judged]
    for (part, table), problem in zip(judged, problems, strict=True):
        if problem is None:
            continue
        shapes = {(table.heading.guessed, *table.heading.roles.items()) for _, table in tables}
        if len(shapes) == 1 and all(other and other[1] == problem[1] for other in problems):
            fixes = [f"pass --columns {value} if {case}" for value, case in problem[1].items()]
        else:  # the option would hold for the other files too
            fixes = [
                f"give it the header '{HEADERS[v]}' if {case}" for v, case in problem[1].items()
            ]
        line = f", line {table.first_line}" if table.first_line else ""
        fixes = fixes or ["if it lists entities, give it a header and pass it with --nodes"]
        if "relation" in table.heading.roles:
            fixes[-1] += (
                ". If it is head, relation, tail after all, say so in a header or in columns"
            )
        raise InputError(f"{part.where}{line}: {problem[0]}; {', or '.join(fixes)}")


def _columns(graph: Data) -> list[set[str]]:
    """The distinct heads, relations and tails."""
    names = graph.node_names, graph.relation_names, graph.node_names
    ids = (row.bincount().nonzero().flatten().tolist() for row in all_triples(graph))
    return [set(map(own.__getitem__, used)) for own, used in zip(names, ids, strict=True)]


def _mostly_in(values: set[str], others: set[str]) -> bool:
    return 2 * len(values & others) > len(values)


def _problem(graph: Data, table: Table, alone: bool) -> Problem | None:
    """What speaks against the usual order of the columns, where that was assumed."""
    if not table.heading.guessed or graph.num_edges == 0:
        return None
    heads, relations, tails = _columns(graph)
    if "relation" not in table.heading.roles:
        if are_fractions(tails) and not are_fractions(heads):
            return "column 2 holds numbers, not entities", {"1,-,2": "they are ids"}
        if alone and graph.num_edges >= FEW and graph.num_nodes == 2 * graph.num_edges:
            odd = "no name occurs twice, as in a list of display names, which --names takes"
            return odd, {"1,-,2": "its rows are edges"}
        return None
    if sorted(table.heading.roles.values()) != [0, 1, 2]:
        return None
    if table.heading.roles["relation"] == 2:
        return None  # a .triples file has an order of its own
    # One word above a column of numbers is a header in unknown words.
    top = graph.node_names[graph.edge_index[1, 0]]
    below = tails - {top}
    worded = table.first_line and not NUMBER.fullmatch(top) and len(below) > 1
    amounts = are_fractions(below) or not any(map(NUMBER.fullmatch, heads))
    if worded and amounts and all(map(NUMBER.fullmatch, below)) and _is_apart(graph):
        return f"{top!r} stands above numbers", {"1,-,2 --header": "they are weights or marks"}
    if are_fractions(tails) and not are_fractions(heads):
        return "column 3 holds numbers, not entities", {"1,-,2": "they are weights"}
    if are_fractions(relations):
        return "column 2 holds numbers, not relations", {"1,-,3": "they are weights"}

    count = len(relations)
    if count == len(heads) == graph.num_edges > FEW and heads.isdisjoint(relations):
        return "no value repeats in columns 1 and 2", {}
    counted = all(map(NUMBER.fullmatch, tails)) and not any(map(NUMBER.fullmatch, relations))
    if counted and not any(map(NUMBER.fullmatch, heads)) and count > max(4, len(heads) / 10):
        fixes = {"1,-,2": "they are weights or marks", "1,3,2": "each stands for a relation"}
        return "column 3 holds numbers, and column 2 seems to hold entities", fixes
    # Relations are few and rarely entities too, so a middle column of entities shows.
    for few, other, column, fix in ((tails, heads, 3, "1,3,2"), (heads, tails, 1, "2,1,3")):
        shared, apart = _mostly_in(relations, other), few.isdisjoint(other)
        named = not all(map(NUMBER.fullmatch, relations))
        # A few heads may well have many properties, but then their values seldom repeat.
        repeated = count > 2 * len(few) and 2 * len(other) <= graph.num_edges
        crowded = count > max(len(few), 4) and len(other) > len(few) and (column == 3 or repeated)
        if (apart and crowded) or (
            shared and (count > 2 * len(few) or (apart and named and count > 2))
        ):
            fixes = {fix: f"column {column} holds the relations"}
            if column == 3 and all(map(NUMBER.fullmatch, few)):
                fixes["1,-,2"] = "its numbers are weights or marks"
            return "column 2 seems to hold entities", fixes
    if _each_row_its_own(graph) or (
        count >= max(3 * FEW, graph.num_nodes / 2) and graph.num_edges < 4 * count
    ):
        odd = f"column 2 gives {count:,} relations for {graph.num_nodes:,} entities"
        return odd, {"1,3,2": "column 3 holds the relations"}
    return None


def _each_row_its_own(graph: Data) -> bool:
    return graph.num_relations > max(FEW, 0.9 * graph.num_edges)


def _check_relation_column(part: Part, table: Table, one_relation: bool) -> None:
    """A header may point to the wrong column, or to none while one would do."""
    heading, graph = table.heading, part.graph
    if heading.guessed:
        return
    own = heading.roles.get("relation")
    better = [
        column
        for column in heading.rivals
        for values in [set(table.spare[column]) - {""}]
        if 1 < len(values) <= max(FEW, len(table.codes) / 2)
        and not (are_fractions(values) or are_directions(values))
        and not (all(map(is_mark, values)) and part.false)
        and not (own is not None and all(is_mark(v) or NUMBER.fullmatch(v) for v in values))
    ]
    fixes = [f"{heading.option(at)} if {heading.name(at)!r} holds the relations" for at in better]
    if own is None:
        odd, stay = "no column is called relation", "all rows have one relation"
    else:
        odd, stay = f"{heading.name(own)!r} gives ", f"{heading.name(own)!r} is right"
        odd += "one relation" if one_relation else f"{graph.num_relations:,} relations"
        odd += f" for {graph.num_edges:,} rows"
    if own is not None and "train" in part.splits and _each_row_its_own(graph):
        fixes = fixes or [f"{heading.option(None)} if all rows have one relation"]
    elif not better or (own is not None and not one_relation):
        return
    fixes.append(f"{heading.option(own)} if {stay}")
    raise InputError(f"{part.where}: {odd}; pass {', or '.join(fixes)}")


def _check_alike(part: Part, table: Table, first: Part, model: Table) -> None:
    """The files of one graph agree on where the relation stands."""
    own, theirs = (t.heading.roles.get("relation") for t in (table, model))
    if own != theirs and table.heading.header and table.heading.header == model.heading.header:
        raise InputError(
            f"{part.where} and {first.where} have one header, but their values suggest different "
            f"relation columns; pass {table.heading.option(own)}, or {table.heading.option(theirs)}"
        )
    known = set(first.graph.relation_names)
    pairs = own is None and table.heading.guessed and theirs is not None
    if pairs and "train" not in part.splits:
        _, relations, tails = _columns(part.graph)
        if known.isdisjoint(relations) or _mostly_in(tails, known):
            raise InputError(f"{part.where} has two columns, but {first.where} holds triples")
    if (
        part is first
        or None in (own, theirs)
        or not (table.heading.guessed or model.heading.guessed)
    ):
        return
    heads, relations, tails = _columns(part.graph)
    weights = are_fractions(tails) and not are_fractions(first.graph.node_names)
    moved = _mostly_in(tails, known) or _mostly_in(heads, known)
    if relations.isdisjoint(known) and table.heading.guessed and (moved or weights):
        if weights and _problem(first.graph, model, False):
            return
        raise InputError(
            f"{part.where} and {first.where} seem to order their columns differently; give each "
            "a header that says which are head, relation and tail"
        )


def check_first_rows(data: Data, parts: list[Part]) -> None:
    """A first row whose names occur nowhere else may be a header in unknown words."""
    unsure = [p for p in parts if p.table and p.table.first_line and _is_apart(p.graph)]
    if not unsure:
        return
    rows = [named_like(part.graph, all_triples(part.graph)[:, :1]) for part in unsure]
    firsts = torch.cat(located(data, rows), dim=1)
    degree, uses = degrees(all_triples(data), data.num_nodes), data.edge_type.bincount()
    elsewhere = degree - degrees(firsts, data.num_nodes)
    copies = Counter(firsts[1].tolist())
    rest = data.num_edges - len(unsure)
    for part, (head, relation, tail) in zip(unsure, firsts.t().tolist(), strict=True):
        assert part.table is not None
        pairs = "relation" not in part.table.heading.roles
        if elsewhere[[head, tail]].any() or (uses[relation] > copies[relation] and not pairs):
            continue
        names = [data.node_names[head], data.relation_names[relation], data.node_names[tail]]
        names = names[::2] if pairs else names
        alone = (degree[data.edge_index] == 1).all(dim=0) & (pairs | (uses[data.edge_type] == 1))
        unusual = alone.sum() <= 1 + pairs * rest // 5 and (uses == 1).sum() <= 1 + rest // 10
        numbers = [NUMBER.fullmatch(name) is not None for name in part.graph.node_names]
        unusual = unusual or (all(numbers[2:]) and not any(numbers[:2]))
        # A held-out triple may well be all new; a header would be in the training file too.
        unusual = unusual and rest >= 4 and "train" in part.splits
        if unusual or (rest >= 1 and any(map(is_header_word, names))):
            files = sum(other.table is not None for other in parts)
            fix = "pass --header if it is one, or --no-header if it is a triple"
            if files > len(unsure):  # either option would misread another file
                fix = "if it is, delete it; if not, put the header 'head, relation, tail' above it"
                fix = fix.replace(" relation,", "" if pairs else " relation,")
            raise InputError(
                f"{part.where}, line {part.table.first_line}: {names} could be a header, as none "
                f"of these names occurs again; {fix}"
            )


def _is_apart(graph: Data) -> bool:
    """Whether no other edge touches the first, whose ends have the lowest ids."""
    ends = graph.edge_index
    return ends.size(1) > 0 and bool((ends[:, 1:] > ends[:, 0].max()).all())
