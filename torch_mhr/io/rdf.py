"""N-Triples, Turtle and RDF/XML. Entities and relations keep their whole IRIs as ids."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import log
from torch_mhr.io.table import Numbering, Table
from torch_mhr.io.text import file_kind, read_lines

RDF_FORMATS = {".nt": "N_TRIPLES", ".ttl": "TURTLE", ".rdf": "RDF_XML", ".owl": "RDF_XML"}
# Ontologies abbreviate IRIs with XML entities. Long or repeatedly nested ones expand without bound.
XML_ENTITY = re.compile(r"<!ENTITY([^<]*)")
MAX_XML_ENTITY = 2000
RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"


def read_rdf(path: Path, encoding: str) -> tuple[Table, dict[str, str]]:
    """The triples between resources, and a display name for each resource."""
    numbering = Numbering()
    labels: dict[str, str] = {}
    notes: list[str] = []
    codes = numbering.codes(_terms(path, encoding, labels, notes)).reshape(-1, 3)
    shown = {name: labels.get(name) or _last_part(name) for name in numbering}
    return Table(codes, list(numbering), notes=notes), shown


def _last_part(iri: str) -> str:
    return unquote(re.split("[/#]", iri.rstrip("/#"))[-1])


def _terms(path: Path, encoding: str, labels: dict[str, str], notes: list[str]) -> Iterator[str]:
    """Head, relation and tail of each triple in turn; fills ``labels`` and ``notes`` on the way."""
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
    literals, english = 0, set()
    try:
        for quad in rdf.parse(text, syntax, base_iri="file:///"):
            head, relation, tail = name(quad.subject), quad.predicate.value, quad.object
            if not isinstance(tail, rdf.Literal):
                yield from (head, relation, name(tail))
                continue
            literals += 1
            if relation == RDFS_LABEL and head not in english:
                if (tail.language or "en").startswith("en"):
                    english.add(head)
                    labels[head] = tail.value
                labels.setdefault(head, tail.value)
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{path}{line}: {error.msg}") from None
    if literals:
        notes.append(f"skipped {literals} triples whose object is a literal")
        log.warning("%s: %s.", path, notes[-1])
