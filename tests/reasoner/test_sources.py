"""Graphs from PyG and OGB, all the way through a reasoner and back out."""

import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.datasets import FB15k_237, RelLinkPredDataset, WordNet18RR
from torch_geometric.transforms import ToUndirected

from tests.graphs import QUICK, family_splits, random_triples
from tests.io.helpers import write
from tests.io.ogb_folders import import_linkproppred, make_biokg, make_wikikg2
from torch_mhr import MHRWalker, Reasoner, load_kg
from torch_mhr.data import split_triples
from torch_mhr.graph.triples import all_triples
from torch_mhr.transforms import AddEmbeddings, AddPredictedEdges

CITIZEN = "person", "citizen_of", "country"


@pytest.fixture(scope="module")
def typed():
    """Person p lives in city p % 40, which is in country p % 8. The last 20 lack a citizenship."""
    data, people, cities = HeteroData(), torch.arange(600), torch.arange(40)
    for kind, size in {"person": 600, "city": 40, "country": 8}.items():
        data[kind].num_nodes = size
    data["person", "lives_in", "city"].edge_index = torch.stack([people, people % 40])
    data["city", "in", "country"].edge_index = torch.stack([cities, cities % 8])
    data[CITIZEN].edge_index = torch.stack([people, people % 8])[:, :580]
    data = ToUndirected()(data)
    return data, Reasoner.fit(data, relations=["citizen_of"], lr=0.02, **QUICK)


def test_hetero_answers_are_a_type_and_an_id_that_the_relation_takes(typed):
    _, reasoner = typed
    prediction = reasoner.predict(599, "citizen_of", top=999)
    assert {answer.entity.type for answer in prediction} == {"country"}
    assert prediction.to_json()["answers"][0].items() >= {"entity": 7, "type": "country"}.items()
    by_reverse = reasoner.predict(("country", 7), "rev_citizen_of", top=3)
    assert {(a.entity.type, a.entity.id) for a in by_reverse} == {
        ("person", p) for p in (583, 591, 599)
    }


def test_hetero_edge_masks_use_each_types_own_ids(typed):
    data, reasoner = typed
    explanation = reasoner.explain(599, "citizen_of", 7, paths=1).to_pyg()
    assert explanation.validate()
    marked = {
        k[1]: data[k].edge_index[:, m > 0].t().tolist()
        for k, m in explanation.edge_mask_dict.items()
    }
    assert {k: v for k, v in marked.items() if v} == {"lives_in": [[599, 39]], "in": [[39, 7]]}


def test_transforms_on_hetero_data(typed):
    data, reasoner = typed
    out = AddPredictedEdges(reasoner, threshold=0.5)(data)
    added = out[CITIZEN].edge_index[:, out[CITIZEN].predicted_mask]
    assert sorted(added.t().tolist()) == [[p, p % 8] for p in range(580, 600)]
    assert torch.equal(out["rev_citizen_of"].edge_index, out[CITIZEN].edge_index.flip(0))
    assert data[CITIZEN].num_edges == 580
    assert torch.equal(AddEmbeddings(reasoner)(data)["country"].x, reasoner.embeddings()[-8:])


def test_predicted_edges_do_not_depend_on_held_out_ones(family):
    splits, add = family_splits(), AddPredictedEdges(family, 0.5, ["citizen_of"])
    data = load_kg(**splits)
    data.edge_weight = torch.ones(data.num_edges)
    out, blind = add(data), add(load_kg(splits["train"]))
    assert torch.equal(
        out.edge_index[:, out.predicted_mask], blind.edge_index[:, blind.predicted_mask]
    )
    added = set(map(tuple, out.edge_index[:, out.predicted_mask].t().tolist()))
    assert len(added & set(map(tuple, data.edge_index[:, ~data.train_mask].t().tolist()))) >= 95
    assert out.train_mask[out.predicted_mask].all() and not out.test_mask[out.predicted_mask].any()
    assert len(out.edge_weight) == len(out.edge_type) == out.num_edges > data.num_edges
    data.x = torch.ones(data.num_nodes, 2)
    assert torch.equal(AddEmbeddings(family)(data).x[:, 2:], family.embeddings())


@pytest.mark.parametrize(
    ("name", "make"), [("ogbl-biokg", make_biokg), ("ogbl-wikikg2", make_wikikg2)]
)
def test_ogb_ranks_equal_its_own_evaluators(name, make, tmp_path):
    make(tmp_path)
    data = load_kg(name, root=tmp_path)
    Reasoner.fit(data, out=tmp_path / "run", **QUICK | {"steps": 4, "beam_size": 3})
    reasoner, evaluator = Reasoner.load(tmp_path / "run"), import_linkproppred().Evaluator(name)
    result, names = reasoner.evaluate(), reasoner._run.vocabulary

    def name_of(node):
        return (
            (names.entity_type(node), names.entity_id(node))
            if "node_type" in data
            else names.entity_id(node)
        )

    for side, negatives in zip(("tail", "head"), data.test_neg.tolist(), strict=True):
        scores = []
        for (h, r, t), others in zip(
            split_triples(data, "test").t().tolist(), negatives, strict=True
        ):
            query = {"head": name_of(h)} if side == "tail" else {"tail": name_of(t)}
            answers = reasoner.predict(**query, relation=names.relation_id(r), top=999, paths=1)
            own = {answer.entity.number: answer.score for answer in answers}
            scores.append([own.get(node, -1e9) for node in [t if side == "tail" else h, *others]])
        scores = torch.tensor(scores)
        assert (scores == -1e9).any()
        theirs = evaluator.eval({"y_pred_pos": scores[:, 0], "y_pred_neg": scores[:, 1:]})
        for metric in ("mrr", "hits@1", "hits@3"):
            assert result[side][metric] == pytest.approx(theirs[f"{metric}_list"].mean().item())


@pytest.mark.parametrize("kind", ["FB15k_237", "WordNet18RR", "RelLinkPredDataset"])
def test_pygs_datasets_are_walked_without_held_out_edges_or_doubled_inverses(kind, tmp_path):
    relations = list(WordNet18RR.edge2id)[:3]
    triples = list(dict.fromkeys(random_triples(20, 3, 120)))
    raw = tmp_path / "FB15k-237" / "raw"
    for name, part in (("train", triples[20:]), ("valid", triples[:10]), ("test", triples[10:20])):
        write(raw / f"{name}.txt", [(h, relations[r], t) for h, r, t in part])
    write(raw / "entities.dict", [(n, n) for n in range(20)])
    write(raw / "relations.dict", list(enumerate(relations)))
    if kind == "FB15k_237":
        source = load_kg(**{s: FB15k_237(raw.parent, s) for s in ("train", "val", "test")})
    elif kind == "WordNet18RR":
        source = WordNet18RR(raw.parent)[0]
    else:
        source = RelLinkPredDataset(tmp_path, "FB15k-237")[0]

    graph = MHRWalker(source, hidden_channels=4).graph
    assert (graph.rel != graph.stop).sum() == 2 * len(triples[20:])
    reasoner = Reasoner.fit(source, **QUICK | {"steps": 2})
    assert reasoner.evaluate()["both"]["queries"] == 20
    explanation = reasoner.explain(*split_triples(reasoner.data, "test")[:, 0].tolist())
    used = {(s.head.id, s.relation.id, s.tail.id) for p in explanation.paths for s in p.steps}
    marked = all_triples(source)[:, explanation.to_pyg().edge_mask > 0]
    assert used and set(map(tuple, marked.t().tolist())) == used
    out = AddPredictedEdges(reasoner, threshold=0, top=2)(source)
    assert out.predicted_mask.sum() == (12 if kind == "RelLinkPredDataset" else 6)
