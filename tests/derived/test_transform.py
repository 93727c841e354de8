"""`AddDerivedEdges`, and walkers on what it returns."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from tests.graphs import QUICK, library
from torch_mhr import MHRWalker, Reasoner, load_kg
from torch_mhr.data import ensure_splits
from torch_mhr.errors import InputError
from torch_mhr.graph.derived import without_derived
from torch_mhr.transforms import AddDerivedEdges


@pytest.fixture(scope="module")
def plain():
    facts, nodes = library(60)
    data = load_kg(facts, nodes=nodes)
    data.x, data.edge_weight = torch.randn(data.num_nodes, 3), torch.ones(data.num_edges)
    return data


def test_new_edges_are_marked_and_the_graph_stays_valid(plain):
    edges, nodes = plain.num_edges, plain.num_nodes
    out = AddDerivedEdges()(ensure_splits(plain))
    assert out.validate() and (plain.num_edges, plain.num_nodes) == (edges, nodes)
    assert out.derived_mask.tolist() == [False] * edges + [True] * (out.num_edges - edges)
    assert out.train_mask[edges:].all() and not (out.val_mask | out.test_mask)[edges:].any()
    assert len(out.x) == len(out.node_names) == out.num_nodes > nodes
    assert len(out.edge_weight) == out.num_edges
    assert set(out.derived_kinds) == {"mentions", "similar", "attribute"}
    back = without_derived(out)
    assert torch.equal(back.edge_index, plain.edge_index) and torch.equal(back.x, plain.x)
    assert (back.node_names, back.relation_names) == (plain.node_names, plain.relation_names)
    assert set(AddDerivedEdges(["similar"])(plain).derived_kinds) == {"similar"}


def test_derived_edges_are_walked_but_never_split_asked_or_answered(plain):
    out = ensure_splits(AddDerivedEdges()(plain))
    assert out.val_mask.any() and out.train_mask[out.derived_mask].all()
    assert not out.fact_mask[out.derived_mask].any()
    walker = MHRWalker(out, hidden_channels=8, num_layers=1)
    head, rel, _ = next(iter(walker.loader(batch_size=10**6, inverses=False)))
    assert int(rel.max()) < plain.num_relations
    paths = walker.eval()(head[:20], rel[:20])
    assert int(paths.answer.max()) < plain.num_nodes <= int(paths.node_index.max())
    answers = Reasoner.from_walker(walker).predict("b0", "genre", top=50).answers
    kinds = {step.derived for answer in answers for path in answer.paths for step in path.steps}
    assert kinds == {None, "mentions", "similar", "attribute"}
    assert Reasoner.fit(out, **QUICK | {"steps": 1}).data.num_edges == plain.num_edges


def test_types_of_different_widths_are_compared_apart():
    data = HeteroData()
    data["a"].x = torch.arange(10.0).square()[:, None]
    data["b"].x = torch.randn(8, 5).index_fill(0, torch.tensor([3]), torch.nan)
    data["b"].node_attributes = {"colour": ["red", "blue"] * 4}
    data["c"].num_nodes = 2
    data["a", "to", "b"].edge_index = torch.stack([torch.arange(8)] * 2)
    out = AddDerivedEdges()(data)
    assert out.validate() and len(data.edge_types) == 1
    head, tail = out["a", "most similar x", "a"].edge_index
    assert tail[head == 0].tolist() == [1, 2] and tail[head == 9].tolist() == [8, 7]
    assert 3 not in out["b", "similar x", "b"].edge_index
    assert out["b", "colour", "attribute_value"].edge_index[1].tolist() == [0, 1] * 4
    out["later"].num_nodes, out["c", "to", "later"].edge_index = 1, torch.zeros(2, 1).long()
    walker = MHRWalker(out, hidden_channels=8)
    assert (walker.given, walker.triples.size(1)) == ((21, 2), 9)


def test_a_graph_without_features_is_refused():
    with pytest.raises(InputError, match="no features"):
        AddDerivedEdges()(Data(edge_index=torch.eye(2).long(), edge_type=torch.zeros(2).long()))
