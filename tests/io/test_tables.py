"""One file of triples, as people save it."""

import csv
import gzip
import io
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io.helpers import TRIPLES, as_text, named, write
from torch_mhr.data import Vocabulary, load_kg, read_entities, read_queries
from torch_mhr.errors import InputError

HEADER = ("head", "relation", "tail")
TSV = as_text(TRIPLES)


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


SAME = {
    "plain.tsv": TSV,
    "no-final-newline.txt": TSV.rstrip(),
    "bom-crlf.txt": "\ufeff" + TSV.replace("\n", "\r\n"),
    "old-mac.txt": TSV.replace("\n", "\r"),
    "blank-rows.txt": "\n" + TSV.replace("\n", "\n\t\t\n \n"),
    "padded.txt": TSV.replace("\t", " \t "),
    "comments.txt": "# towns, states, zones\n" + TSV + "# end\n",
    "packed.tsv.gz": gzip.compress(TSV.encode()),
    "plain.csv": saved(TRIPLES),
    "tabs-called.csv": TSV,
    "semicolons.csv": saved([HEADER, *TRIPLES], delimiter=";"),
    "bare-semicolons.csv": saved(TRIPLES, delimiter=";"),
    "pipes.txt": saved(TRIPLES, delimiter="|"),
    "spaces.txt": saved(TRIPLES, delimiter=" "),
    "excel-hint.csv": "sep=;\n" + saved(TRIPLES, delimiter=";"),
    "all-quoted.tsv": saved([HEADER, *TRIPLES], delimiter="\t", quoting=csv.QUOTE_ALL),
    "excel-quoted.tsv": TSV.replace("Washington, D.C.", '"Washington, D.C."'),
    "title.csv": saved([("Towns", "", ""), (), ("Subject", "PREDICATE", "Object "), *TRIPLES]),
    "offset.csv": saved([("", *row, "") for row in TRIPLES]),
    "joined.tsv": as_text([HEADER, *TRIPLES[:3], ("\ufeffHead", *HEADER[1:]), *TRIPLES[3:]]),
    "extra-columns.csv": saved(
        [("", "Tail", "source", "Relation", "Head")]
        + [(i, t, "two\nlines", r, h) for i, (h, r, t) in enumerate(TRIPLES)]
    ),
    "multi-hop.triples": as_text([(h, t, r) for h, r, t in TRIPLES]),
}


@pytest.mark.parametrize("name", SAME)
def test_saved_forms_read_the_same(tmp_path, name):
    path = write(tmp_path / name, SAME[name])
    assert named(load_kg(path)) == TRIPLES
    assert read_queries(path) == TRIPLES


REFUSED = [
    ("a.tsv", TSV + "\nx\ty\n", "line 8: the tail is missing"),
    ("a.tsv", TSV + "x\t\tz\n", "line 7: the relation is missing"),
    ("a.tsv", TSV + "x\ty\tz\tw\n", "line 7: unexpected text 'w' in column 4"),
    ("a.csv", as_text([HEADER, *TRIPLES], ","), "line 4: unexpected text"),
    ("a.csv", 'a,r,b\n"c,r,d\ne,r,f\n', "line 2: a quote is left open"),
    ("a.csv", 'a,r,b\n"c,r,d\ne",r,f\n', "line 2: a quote opened here"),
    ("a.csv", 'a,r,b\n"Weird Al" Yankovic,r,d\n', "line 2: a quote"),
    ("a.csv", 'head,relation,tail,note\na,r,b,"x\ny"\nc,r,,\n', "line 4: the tail is missing"),
    ("a.csv", "head,relation,tail,note\na,r,b,\n,,,x\n", "line 3: the head is missing"),
    ("a.csv", "head,relation,tail,tail\na,r,b,c\n", "line 1: more than one column"),
    ("a.csv", "a,b;r;c,d\n", "line 1: both ',' and ';'"),
    ("a.csv", "New York,USA\na,r,b\nc,r,d\n", "line 1: the tail is missing"),
    ("a.tsv", as_text([(*row, 1) for row in TRIPLES]), "line 1: 4 columns"),
    ("a.tsv", as_text([TRIPLES[0], HEADER, *TRIPLES]), "line 1: this could be data"),
    ("a.tsv", "Kopf\tBeziehung\tEnde\n" + TSV, "line 1: .* could be a header"),
    ("a.tsv", as_text([(i, (i + 1) % 9, "next") for i in range(9)]), "line 1: .*--columns 1,3,2"),
    ("a.tsv", TSV.encode("cp1252"), "line 4: not utf-8 text"),
    ("a.tsv", TSV.encode("utf-16"), "line 1: not utf-8 text"),
    ("a.tsv", "a\tr\tb\n" + "x" * 200_000, "line 2: longer than the limit"),
    ("a.tsv.gz", gzip.compress(TSV.encode())[:-12], "Compressed file ended"),
    ("a.tsv.gz", gzip.compress(b"a\tr\tb\n" * 5_000_000), "expands to over 200 times"),
    ("a.owl", '<!DOCTYPE r [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><r/>', "too nested"),
    ("a.owl", "<rdf:RDF", "syntax error"),
    ("a.jsonl", '{"s": "a", "p": "r", "o": "b"}\n{"s"\n', "line 2: not JSON"),
    ("a.jsonl", '{"s": "a", "p": "r", "o": ["b"]}\n', "'o': .*list"),
    ("a.tsv", "", "is empty"),
    ("a.csv", ",,\n,,\n", "is empty"),
    ("a.tsv", as_text([HEADER]), "is empty"),
    ("a.pkl", b"cos\nsystem\n", "not supported"),
    ("a.parquet", TSV, "magic bytes"),
    ("a.nt", "<a:a> <a:r> <a:b> .\n<a:a> <a:r> .\n", "line 2"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_broken_files_name_the_file_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_kg(write(tmp_path / name, content))


def test_line_numbers_hold_across_batches(tmp_path):
    rows = [(f"entity number {i}", "r", i + 1) for i in range(50_000)]
    with pytest.raises(InputError, match="line 50002: the relation is missing"):
        load_kg(write(tmp_path / "a.tsv", [(), *rows, ("x",)]))


def test_ids_stay_text(tmp_path):
    rows = [
        ("# 1 Hits", "STOP", "null"),
        ("007", "STOP", "7"),
        ("nan", "_part_inv", "7.0"),
        ('"Heroes"', "_part_inv", "Heroes"),
        ("東京 [a/b]", "STOP", "NA"),
    ]
    assert named(load_kg(write(tmp_path / "a.tsv", rows))) == rows


def test_options_settle_what_is_ambiguous(tmp_path):
    german = write(tmp_path / "a.tsv", "Kopf\tBeziehung\tEnde\n" + TSV)
    assert named(load_kg(german, header=True)) == TRIPLES
    assert named(load_kg(german, header=False)) == [("Kopf", "Beziehung", "Ende"), *TRIPLES]
    assert named(load_kg(german, columns=["kopf", "Beziehung", 3])) == TRIPLES
    with pytest.raises(InputError, match="could be a header"):
        load_kg(german, columns=[1, 2, 3])
    with pytest.raises(InputError, match="no header has the columns"):
        load_kg(german, columns=["drug", "Beziehung", "Ende"])
    wide = write(tmp_path / "b.txt", as_text([(t, 0.5, h, r) for h, r, t in TRIPLES], "~"))
    assert named(load_kg(wide, columns=[3, 4, 1], separator="~")) == TRIPLES
    old = write(tmp_path / "c.txt", TSV.encode("cp1252"))
    assert named(load_kg(old, encoding="cp1252")) == TRIPLES


@pytest.mark.parametrize(
    "option",
    [
        {"columns": [1, 2]},
        {"columns": [0, 1, 2]},
        {"columns": [1, 1, 2]},
        {"encoding": "klingon"},
        {"encoding": None},
        {"separator": "::"},
        {"header": 0},
    ],
)
def test_bad_options_are_named(tmp_path, option):
    with pytest.raises(InputError, match=next(iter(option))):
        load_kg(write(tmp_path / "a.tsv", TSV), **option)


def test_header_words_can_be_data(tmp_path):
    rows = [("s", "p", "o"), ("o", "p", "x")]
    assert named(load_kg(write(tmp_path / "a.tsv", rows))) == rows


def test_spellings_that_look_the_same_are_one_entity(tmp_path):
    apart = unicodedata.normalize("NFD", "Mérida")
    train = write(tmp_path / "a.tsv", [(apart, "r", "New York"), ("Mérida", "r", "New\xa0York")])
    data = load_kg(train=train, test=write(tmp_path / "b.tsv", [("New\xa0York", "r", "Mérida")]))
    assert data.node_names == [apart, "New York"]
    assert Vocabulary.from_data(data).entity("Mérida") == 0


def test_type_columns_keep_equal_ids_apart(tmp_path):
    header = "x_type,x_id,relation,y_type,y_id\n"
    data = load_kg(
        train=write(tmp_path / "a.csv", header + "gene,1,causes,disease,1\n"),
        test=write(tmp_path / "b.csv", header + "drug,1,treats,disease,1\n"),
    )
    assert data.edge_index.tolist() == [[0, 2], [1, 1]]
    assert [data.node_type_names[i] for i in data.node_type] == ["gene", "disease", "drug"]
    assert read_queries(tmp_path / "b.csv") == [("drug:1", "treats", "disease:1")]
    with pytest.raises(InputError, match="has entity types"):
        load_kg(tmp_path / "a.csv", test=write(tmp_path / "c.tsv", [(1, "causes", 1)]))


def test_dataframes_and_parquet(tmp_path):
    frame = pd.DataFrame(TRIPLES, columns=HEADER, index=[9, 3, 5, 1, 0, 7])
    assert named(load_kg(frame[["tail", "head", "relation"]])) == TRIPLES
    assert named(load_kg(frame.astype("category").set_axis(list("abc"), axis=1))) == TRIPLES
    frame.to_parquet(tmp_path / "a.parquet")
    assert named(load_kg(tmp_path / "a.parquet")) == TRIPLES
    assert named(load_kg(pd.DataFrame([(1, 0, 2), (None, None, None)]))) == [("1", "0", "2")]
    with pytest.raises(InputError, match="row 5: the head is missing.*keep_default_na"):
        load_kg(pd.read_csv(io.StringIO(TSV), sep="\t", names=HEADER))
    with pytest.raises(InputError, match="0.5 is not an id"):
        load_kg(pd.DataFrame([("a", "b", 0.5)]))
    with pytest.raises(InputError, match="say with columns"):
        load_kg(pd.DataFrame([list("abcd")]))


def test_texts_that_differ_after_a_nul_stay_apart(monkeypatch):
    factorize = pd.factorize

    def numbers_only(values):
        assert values.dtype.kind in "iuf"
        return factorize(values)

    monkeypatch.setattr(pd, "factorize", numbers_only)
    rows = [("a\0b", "r", "c"), ("a\0d", "r", "c")]
    assert named(load_kg(pd.DataFrame(rows))) == rows


def test_rdf_literals_give_names_and_attributes(tmp_path):
    turtle = """@prefix : <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    :a :near :b, _:n ; rdfs:label "Köln"@de, "Cologne"@en ; :size 3 . :b :near [] ."""
    data = load_kg(write(tmp_path / "a.ttl", turtle))
    assert data.node_names == ["http://x.org/a", "http://x.org/b", "_:n", "_:a.ttl:0"]
    assert data.node_labels[:2] == ["Cologne", "b"]
    assert data.node_attributes == {"size": ["3", "", "", ""]}
    packed = write(tmp_path / "a.nt.gz", gzip.compress(b"<x:a> <x:r> <x:b> .\n"))
    assert named(load_kg(packed)) == [("x:a", "x:r", "x:b")]


@pytest.mark.parametrize(
    "content",
    [
        "Washington, D.C.\nNA\n",
        '\ufeffEntity\r\n"Washington, D.C."\r\n\r\nNA',
        'score,id\n1,"Washington, D.C."\n2,NA\n',
        "Washington, D.C.;\nNA;\n",
    ],
)
def test_lists_of_entities(tmp_path, content):
    assert read_entities(write(tmp_path / "a.csv", content)) == ["Washington, D.C.", "NA"]


ids = st.text("ab01 ,;|\"'#\\é東", min_size=1, max_size=5).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(ids, ids, ids), min_size=1, max_size=8), st.sampled_from(",;|"))
def test_whatever_a_csv_writer_saves_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    assert named(load_kg(write(path, saved([HEADER, *rows], delimiter=separator)))) == rows
