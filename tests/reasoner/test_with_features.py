"""Fits with descriptions, attributes and `x`, and entities that have no edges."""

import json
import statistics

import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import TransE

from tests.graphs import QUICK, frame, graph_of, library, random_triples
from torch_mhr import Reasoner, load_kg
from torch_mhr.data import ensure_splits, split_triples
from torch_mhr.errors import InputError, UnknownNameError
from torch_mhr.transforms import AddEmbeddings, AddPredictedEdges

FACTS, NODES = library()
TRUE = {(head, relation): tail for head, relation, tail in FACTS.itertuples(index=False)}
FAST = QUICK | {"steps": 3}


@pytest.fixture(scope="module")
def books(library_run):
    return Reasoner.load(library_run)


def steps_of(answers):
    return [step for answer in answers for path in answer.paths for step in path.steps]


def test_features_answer_what_the_facts_cannot_and_useless_ones_are_dropped(books):
    result = books.evaluate()
    for relation in ("written_by", "genre", "printed_by"):
        assert result["relations"][relation]["tail"]["mrr"] > 0.9
    assert result["relations"].keys() == set(FACTS["relation"])
    assert result["tail"]["queries"] == int(books.data.test_mask.sum())
    assert list(books.data.node_attributes) == ["cover"]
    bare = Reasoner.fit(FACTS, nodes=NODES, no_features=True, **FAST)
    assert bare.evaluate()["relations"]["written_by"]["tail"]["mrr"] < 0.3
    assert "node_descriptions" not in bare.data


def test_an_entity_with_no_edges_is_asked_about_and_is_an_answer(books):
    for relation in ("written_by", "genre", "printed_by"):
        best = [books.predict(f"b{n}", relation)[0] for n in range(20)]
        right = [own.entity.id == TRUE[f"b{n}", relation] for n, own in enumerate(best)]
        assert sum(right) >= 18 and statistics.mean(own.probability for own in best) > 0.6
    guesses = [books.predict(f"b{n}", "shelf")[0].probability for n in range(20)]
    assert statistics.mean(guesses) < 0.25  # one shelf in twenty
    answers = books.predict(None, "written_by", TRUE["b0", "written_by"], top=3)
    assert "b0" in [answer.entity.id for answer in answers]
    assert {f.head.id for f in books.discover("written_by", top=10)} <= set(NODES["id"][:20])


def test_an_entity_that_is_added_later_and_what_a_saved_run_keeps(books, tmp_path):
    author = TRUE["b50", "written_by"]
    text = f"<b>Butter</b> and soup recipes by {author}"
    new = pd.DataFrame({"id": ["new"], "description": [text], "cover": ["COLOUR3"]})
    books.with_graph(nodes=new).save(tmp_path)
    reasoner = Reasoner.load(tmp_path)
    for relation, tail in (("written_by", author), ("genre", "genre1"), ("printed_by", "press3")):
        assert reasoner.predict("new", relation)[0].entity.id == tail
    assert reasoner.predict("b50", "genre", include_known=True)[0].known == "train"
    explanation = reasoner.explain("new", "written_by", author)
    assert explanation.to_json()["paths"][0]["steps"] == [
        {"head": "new", "relation": "mentions", "tail": author, "inverse": False}
        | {"derived": "mentions", "words": f"soup recipes by {author}"}
    ]
    assert f"new ~[mentions]~> {author}" in str(explanation)
    assert list(explanation.credit) == ["paths", "embeddings", "counts", "features"]
    assert explanation.credit["embeddings"] == pytest.approx(0, abs=0.5)
    page = explanation.to_html()
    assert f"“soup recipes by {author}”" in page and 'stroke-dasharray="2 3"' in page
    assert "<b>" not in page and explanation.to_pyg().validate()
    with pytest.raises(UnknownNameError):
        books.predict("new", "genre")


def test_every_step_is_a_fact_or_is_marked_and_true_to_the_table(books):
    facts, table = set(FACTS.itertuples(index=False)), NODES.set_index("id")
    queries = [(f"b{n}", relation, None) for n in range(40) for relation in ("genre", "printed_by")]
    answers = [answer for own in books.predict_batch(queries) for answer in own]
    for step in (steps := steps_of(answers)):
        head, tail = step.head.id, step.tail.id
        assert ((head, step.relation.id, tail) in facts) == (step.derived is None)
        if step.derived == "mentions":
            assert step.tail.label in step.words and step.words in table["description"][head]
        elif step.derived == "attribute":
            assert table[step.relation.id][head] == tail
    assert {step.derived for step in steps} == {None, "mentions", "similar", "attribute"}
    assert {answer.entity.id for answer in answers} <= set(books.data.node_names)


def test_facts_only_searches_without_derived_steps(books):
    answers = books.predict("b30", "genre", facts_only=True).answers
    answers += [fact.answer for fact in books.discover("shelf", facts_only=True)]
    answers.append(books.explain("b30", "genre", TRUE["b30", "genre"], facts_only=True).answer)
    assert len(answers) > 15 and not any(step.derived for step in steps_of(answers))
    assert books.predict("b0", "genre", facts_only=True).answers == []


def test_derived_edges_are_never_facts(books, tmp_path):
    assert set(books.data.relation_names) == set(FACTS["relation"])
    with pytest.raises(UnknownNameError):
        books.predict("b30", "mentions")
    rules = books.rules("written_by")
    assert rules[0].to_json()["body"][0]["derived"] == "mentions"
    assert (rules[0].support, rules[0].pairs) == (int((books.walker.triples[1] == 0).sum()), 300)
    rules.to_anyburl(tmp_path / "rules")
    assert "mentions" not in (tmp_path / "rules").read_text()
    out = AddPredictedEdges(books, relations=["genre"])(books.data)
    assert out.predicted_mask.any() and (out.edge_type[out.predicted_mask] == 1).all()


@pytest.mark.parametrize("seed", range(3))
def test_random_features_and_shuffled_descriptions_change_nothing(seed):
    shuffled = NODES.sample(frac=1, random_state=seed).assign(id=NODES["id"].to_numpy())
    data = load_kg(FACTS, nodes=shuffled)
    data.x = torch.randn(data.num_nodes, 8, generator=torch.Generator().manual_seed(seed))
    fitted, bare = (Reasoner.fit(data, no_features=own, **FAST) for own in (False, True))
    assert fitted.evaluate() == bare.evaluate()


def test_a_random_graph_stays_at_chance_even_if_its_features_are_walked(monkeypatch):
    monkeypatch.setattr("torch_mhr.training.usefulness.Usefulness.accepts", lambda *_: True)
    data = graph_of(random_triples(200, 2, 1500), x=torch.randn(200, 8))
    reasoner = Reasoner.fit(data, **QUICK)
    assert reasoner.walker.derived.numel() and reasoner.evaluate()["both"]["mrr"] < 0.06  # .03


def test_x_of_several_widths_with_gaps():
    data, group = HeteroData(), torch.arange(240) % 6
    data["user"].x = torch.randn(6, 40)[group] + 0.3 * torch.randn(240, 40)
    data["user"].x[torch.rand(240, 40) < 0.2] = torch.nan
    data["club"].x, data["town"].num_nodes = torch.randn(6, 3), 9
    data["user", "joins", "club"].edge_index = torch.stack([torch.arange(240), group])
    data["user", "in", "town"].edge_index = torch.stack(
        [torch.arange(240), torch.randint(9, (240,))]
    )
    reasoner = Reasoner.fit(data, lr=0.02, **QUICK)
    assert reasoner.evaluate()["relations"]["joins"]["tail"]["mrr"] > 0.9
    data["user"].x = torch.cat([data["user"].x, data["user"].x[4:5].nan_to_num() + 0.1])
    assert reasoner.with_graph(data).predict(("user", 240), "joins")[0].entity.id == 4
    wider = AddEmbeddings(reasoner)(data)
    assert reasoner.with_graph(wider).predict(("user", 240), "joins")[0].entity.id == 4
    data["user"].x = data["user"].x[:, :7]
    with pytest.raises(InputError, match="7 columns; the run had 40"):
        reasoner.with_graph(data)


def test_whole_entities_are_held_out_on_request():
    reasoner = Reasoner.fit(FACTS, nodes=NODES, split_by="entity", lr=0.02, **QUICK)
    train = split_triples(reasoner.data, "train")[::2]
    for split in ("val", "test"):
        ends = split_triples(reasoner.data, split)[::2]
        assert ends.numel() and not torch.isin(ends, train).all(0).any()
    result = reasoner.evaluate()
    assert result["relations"]["genre"]["tail"]["mrr"] > 0.9 and not result["protocol"]["notes"]
    with pytest.raises(InputError, match="has its own"):
        Reasoner.fit(reasoner.data, split_by="entity", **FAST)
    with pytest.raises(InputError, match="without features"):
        Reasoner.fit(FACTS, split_by="entity", **FAST)


def test_a_tree_is_split_by_entity_if_it_has_features():
    reasoner = Reasoner.fit(FACTS[FACTS["relation"] == "genre"], nodes=NODES, lr=0.02, **QUICK)
    assert reasoner.evaluate()["tail"]["mrr"] > 0.9
    useless = Reasoner.fit(
        FACTS[FACTS["relation"] == "genre"], nodes=NODES[["id", "pages"]], **FAST
    )
    assert useless.data.train_mask.all()


def test_no_weight_depends_on_a_test_triple():
    data = ensure_splits(load_kg(FACTS, nodes=NODES))
    del data.fact_mask
    other = data.clone()
    other.edge_index[1, other.test_mask] = other.edge_index[1, other.test_mask].roll(1)
    first, second = (Reasoner.fit(own, **FAST)._run.model.tensors() for own in (data, other))
    assert any("feature" in key for key in first)
    assert all(torch.equal(first[key], second[key]) for key in first)


def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def interrupt(row):
        if row["stage"] == "ranker":
            raise KeyboardInterrupt

    monkeypatch.setattr(
        "torch_mhr.optim.journal.Journal._next_save",
        property(lambda _: 0, lambda *_: None),
        raising=False,
    )
    whole = Reasoner.fit(FACTS, nodes=NODES, **FAST)
    with pytest.raises(KeyboardInterrupt):
        Reasoner.fit(FACTS, nodes=NODES, out=tmp_path, callback=interrupt, **FAST)
    with pytest.raises(InputError, match="other features"):
        Reasoner.fit(FACTS, nodes=NODES.assign(cover="red"), out=tmp_path, resume=True)
    resumed = Reasoner.fit(FACTS, nodes=NODES, out=tmp_path, resume=True, progress=False)
    first, second = (own._run.final.tensors() for own in (whole, resumed))
    assert all(torch.equal(first[key], second[key]) for key in first)


class _Encoder(torch.nn.Module):
    def __init__(self, data):
        super().__init__()
        self.table, self.sizes = torch.nn.Embedding(data.num_nodes, 16), (data.num_nodes, 8)

    def forward(self, edge_index, edge_type):
        assert (int(edge_index.max()) + 1, int(edge_type.max()) + 1) == self.sizes
        return self.table.weight


@pytest.mark.parametrize(
    "option", ["rl-mhr", "no-answer", "inductive", "scorer", "encoder", "genre"]
)
def test_other_methods_and_parts_take_features_too(option, tmp_path):
    data = load_kg(FACTS, nodes=NODES)
    parts = {
        "scorer": {"scorer": TransE(data.num_nodes, 4, 4)},
        "encoder": {"encoder": _Encoder(data)},
    }
    options = {"inductive": {"inductive": True}, "genre": {"relations": ["genre"]}} | parts
    Reasoner.fit(data, out=tmp_path, **FAST | options.get(option, {"method": option}))
    reasoner = Reasoner.load(tmp_path, **parts.get(option, {}))
    if option != "encoder":  # that one knows entities by number
        reasoner = reasoner.with_graph(frame(FACTS.to_numpy()[::-1]))
    answers = reasoner.predict("b3", "genre", top=30).answers
    assert any(step.derived for step in steps_of(answers))
    assert json.dumps(reasoner.explain("b3", "genre", "genre0").to_json())


def test_a_new_entity_of_no_known_type_gets_answers_of_the_right_type():
    kinds = {"written_by": "author", "genre": "genre", "printed_by": "press", "shelf": "shelf"}
    typed = FACTS.assign(head_type="book", tail_type=FACTS["relation"].map(kinds))
    reasoner = Reasoner.fit(typed, nodes=NODES, **FAST).with_graph(nodes=NODES[:1].assign(id="n"))
    assert {answer.entity.type for answer in reasoner.predict("n", "genre")} == {"genre"}
