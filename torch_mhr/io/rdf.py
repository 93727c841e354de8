"""N-Triples, Turtle and RDF/XML. Entities and relations keep their whole IRIs as ids."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from torch_geometric.data import Data

from torch_mhr.errors import InputError
from torch_mhr.graph.features import add_entities, as_text
from torch_mhr.io.columns import DESCRIPTION_WORDS, word
from torch_mhr.io.table import Numbering, Table
from torch_mhr.io.text import file_kind, read_lines

RDF_FORMATS = {".nt": "N_TRIPLES", ".ttl": "TURTLE", ".rdf": "RDF_XML", ".owl": "RDF_XML"}
# Ontologies abbreviate IRIs with XML entities. Long or repeatedly nested ones expand without bound.
XML_ENTITY = re.compile(r"<!ENTITY([^<]*)")
MAX_XML_ENTITY = 2000
RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
MOST_PREDICATES = 256
_DESCRIBING = {*DESCRIPTION_WORDS, "comment", "iao0000115"}  # the last is OBO's definition


def read_rdf(path: Path, encoding: str) -> tuple[Table, "Literals"]:
    """The triples between resources, and what the literals say of each resource."""
    numbering, literals = Numbering(), Literals()
    codes = numbering.codes(_terms(path, encoding, literals)).reshape(-1, 3)
    return Table(codes, list(numbering)), literals


class Literals:
    """Each subject's values for each predicate: those in English or no language, if any."""

    def __init__(self) -> None:
        self.values: dict[str, dict[str, list[str]]] = defaultdict(dict)
        self._foreign: set[tuple[str, str]] = set()

    def add(self, subject: str, predicate: str, value: str, language: str | None) -> None:
        own, key = self.values[predicate], (subject, predicate)
        if not (language or "en").startswith("en"):
            if subject not in own:
                own[subject] = [value]
                self._foreign.add(key)
        elif subject not in own or key in self._foreign:
            own[subject] = [value]
            self._foreign.discard(key)
        else:
            own[subject].append(value)

    def describe(self, data: Data) -> list[str]:
        """Gives `data` display names, descriptions and attributes; returns notes on them."""
        values, linked = dict(self.values), data.num_nodes
        labels, known = values.pop(RDFS_LABEL, {}), {*data.node_names, *data.relation_names}
        subjects = dict.fromkeys(subject for own in values.values() for subject in own)
        add_entities(data, [subject for subject in subjects if subject not in known])
        names = data.node_names
        data.node_labels = [
            labels[name][0] if name in labels else _last_part(name) for name in names
        ]
        texts = [values.pop(iri) for iri in list(values) if word(_last_part(iri)) in _DESCRIBING]
        if texts:
            own = ((text for each in texts for text in each.get(name, ())) for name in names)
            data.node_descriptions = list(map(" ".join, own))
        kept = sorted(values, key=lambda iri: -len(values[iri]))[:MOST_PREDICATES]
        if kept:
            short = Counter(map(_last_part, kept))
            data.node_attributes = {
                _last_part(iri) if short[_last_part(iri)] == 1 else iri: [
                    as_text(values[iri].get(name)) for name in names
                ]
                for iri in kept
            }
        counts = {
            "predicates with literals give descriptions": len(texts),
            "predicates with literals give attributes": len(kept),
            "rarer predicates with literals are not read": len(values) - len(kept),
            "subjects have literals alone, and are entities with no edges": len(names) - linked,
        }
        return [f"{count:,} {what}" for what, count in counts.items() if count]


def _last_part(iri: str) -> str:
    return unquote(re.split("[/#]", iri.rstrip("/#"))[-1])


def _terms(path: Path, encoding: str, literals: Literals) -> Iterator[str]:
    """Head, relation and tail of each triple in turn; fills ``literals`` on the way."""
    try:
        import pyoxigraph as rdf
    except ImportError:
        raise InputError(f"reading {path} needs: pip install 'torch-mhr[rdf]'") from None

    text = "\n".join(read_lines(path, encoding))
    written, anonymous = set(re.findall(r"_:([\w.-]*[\w-])", text)), Numbering()

    def name(term: object) -> str:
        if isinstance(term, rdf.NamedNode):
            return term.value
        if not isinstance(term, rdf.BlankNode):
            raise InputError(f"{path}: a triple as a term (RDF-star) is not supported: {term}")
        # The parser gives "[]" a random id, which would differ from one load to the next.
        return f"_:{term.value}" if term.value in written else f"_:{path.name}:{anonymous[term]}"

    syntax = getattr(rdf.RdfFormat, RDF_FORMATS[file_kind(path)])
    declared = XML_ENTITY.findall(text) if syntax == rdf.RdfFormat.RDF_XML else []
    if any(entity.count("&") > 1 or len(entity) > MAX_XML_ENTITY for entity in declared):
        raise InputError(f"{path}: its XML entities are too long or too nested; save it as Turtle")
    try:
        for quad in rdf.parse(text, syntax, base_iri="file:///"):
            head, relation, tail = name(quad.subject), quad.predicate.value, quad.object
            if isinstance(tail, rdf.Literal):
                literals.add(head, relation, tail.value, tail.language)
            else:
                yield from (head, relation, name(tail))
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{path}{line}: {error.msg}") from None
