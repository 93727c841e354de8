"""Graphs from PyG's own classes, and from PyKEEN."""

from types import SimpleNamespace

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import FB15k_237, RelLinkPredDataset, WordNet18RR
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from tests.io.helpers import named, write
from torch_mhr.data import Vocabulary, ensure_splits, load_kg, split_triples
from torch_mhr.errors import InputError

RAW = {
    "train": [("a", "_hypernym", "b"), ("b", "_also_see", "c"), ("c", "_hypernym", "a")],
    "valid": [("a", "_also_see", "c")],
    "test": [("d", "_has_part", "a")],
}
BY_ID = [[(0, 0, 1), (1, 1, 2), (2, 0, 0)], [(0, 1, 2)], [(3, 2, 0)]]


def raw_files(folder):
    for split, rows in RAW.items():
        write(folder / f"{split}.txt", rows)


def plain(**changes):
    edges = {
        "edge_index": torch.tensor([[2, 0, 2], [1, 1, 1]]),
        "edge_type": torch.tensor([1, 0, 1]),
    }
    return Data(**edges | changes)


def test_plain_data_keeps_its_order_and_is_not_changed():
    source = plain(
        edge_type=torch.tensor([1, 0, 1]).int(), test_mask=torch.tensor([0, 1, 0]).bool()
    )
    data = load_kg(source)
    assert set(source.keys()) == {"edge_index", "edge_type", "test_mask"}
    assert (source.edge_type.dtype, data.edge_type.dtype) == (torch.int32, torch.int64)
    assert (data.num_nodes, data.num_relations) == (3, 2) and "node_names" not in data
    assert [named(data, split) for split in RAW] == [[(2, 1, 1)] * 2, [], [(0, 0, 1)]]


def test_loading_again_shares_everything():
    data = ensure_splits(load_kg("demo"))
    again = load_kg(data)
    assert again is not data and set(again.keys()) == set(data.keys())
    assert all(again[key] is data[key] for key in ("edge_index", "node_names", "fact_mask"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_type": None}, "has no edge_type"),
        ({"edge_index": torch.zeros(3, 2).long()}, r"edge_index must have shape \[2, "),
        ({"edge_index": torch.zeros(2, 3)}, "edge_index must hold integer"),
        ({"edge_type": torch.tensor([0])}, r"edge_type must have shape \[3\]"),
        ({"edge_type": torch.tensor([0, -1, 0])}, "edge_type holds the negative id -1"),
        ({"num_nodes": 2}, "edge_index holds the id 2, but num_nodes is 2"),
        ({"num_relations": 1}, "edge_type holds the id 1"),
        ({"num_nodes": 2**40}, r"below 2\^62"),
        ({"train_mask": torch.ones(3)}, "train_mask must be a tensor of dtype torch.bool"),
        ({"val_mask": torch.ones(4).bool()}, r"val_mask must have shape \[3\]"),
        ({"train_mask": torch.zeros(3).bool()}, "no training edges"),
        ({"node_names": ["a"], "num_nodes": 3}, "node_names has 1 entries"),
        ({"edge_index": torch.zeros(2, 0).long(), "edge_type": torch.zeros(0).long()}, "empty"),
    ],
)
def test_bad_graphs_are_named(changes, message):
    with pytest.raises(InputError, match=f"^data.*{message}"):
        load_kg(plain(**changes))


def test_errors_name_the_split_argument():
    with pytest.raises(InputError, match="^val.edge_type"):
        load_kg(train=plain(), val=plain(edge_type=torch.ones(3)))
    with pytest.raises(InputError, match="^test must be a path"):
        load_kg(plain(), test=3)
    with pytest.raises(InputError, match="split must be"):
        split_triples(load_kg(plain()), "dev")


def test_masks_over_nodes_are_not_splits():
    data = load_kg(plain(num_nodes=4, y=torch.zeros(4), train_mask=torch.ones(4).bool()))
    assert "train_mask" not in data


def test_an_unnamed_graph_takes_a_file_of_ids_but_not_of_names(tmp_path):
    data = load_kg(plain(), test=write(tmp_path / "a.tsv", [(1, 0, 2)]))
    assert named(data, "test") == [(1, 0, 2)]
    with pytest.raises(InputError, match="has no names"):
        load_kg(plain(), test=write(tmp_path / "a.tsv", [("x", 0, 2)]))


def test_fb15k_237_gives_one_graph_a_split(tmp_path):
    raw_files(tmp_path / "raw")
    parts = {split: FB15k_237(tmp_path, split) for split in ("train", "val", "test")}
    data = load_kg(**parts)
    assert [named(data, split) for split in RAW] == BY_ID
    assert (data.num_nodes, data.num_relations) == (4, 3)
    assert load_kg(parts["train"][0]).num_nodes == 4


def test_wordnet_keeps_held_out_edges_out_of_training(tmp_path):
    raw_files(tmp_path / "raw")
    data, ids = load_kg(WordNet18RR(tmp_path)), WordNet18RR.edge2id
    for split, rows in RAW.items():
        assert named(data, split) == [
            ("abcd".index(h), ids[r], "abcd".index(t)) for h, r, t in rows
        ]


def test_rel_link_pred_inverses_are_folded(tmp_path):
    raw = tmp_path / "FB15k-237" / "raw"
    raw_files(raw)
    write(raw / "entities.dict", list(enumerate("abcd")))
    write(
        raw / "relations.dict", list(enumerate(["_hypernym", "_also_see", "_has_part", "unused"]))
    )
    data = load_kg(RelLinkPredDataset(tmp_path, "FB15k-237"))
    assert [named(data, split) for split in RAW] == BY_ID
    names = Vocabulary.from_data(load_kg(data))
    assert [names.relation(r) for r in (1, 5)] == [(1, False), (1, True)]


@pytest.mark.parametrize("hetero", [False, True])
def test_entities_inverses_are_folded(hetero):
    source = Data(
        edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]),
        edge_type=torch.tensor([0, 1, 2, 3]),
        train_idx=torch.tensor([0]),
        num_nodes=3,
    )
    data = load_kg(load_kg(source.to_heterogeneous(node_type_names=["v"]) if hetero else source))
    assert split_triples(data, "train").t().tolist() == [[0, 0, 1], [1, 1, 2]]
    names = Vocabulary.from_data(data)
    assert [names.relation(r) for r in (2, 3)] == [(1, False), (1, True)]
    assert source.num_edges == 4


def test_folding_happens_once():
    source = Data(
        edge_index=torch.tensor([[0, 1, 1, 0], [1, 0, 0, 1]]),
        edge_type=torch.arange(4),
        train_idx=torch.tensor([0]),
    )
    assert load_kg(load_kg(source)).num_relations == 2


def shop():
    data = HeteroData()
    data["user"].num_nodes, data["item"].x = 5, torch.zeros(4, 1)
    data["user", "buys", "item"].edge_index = torch.cartesian_prod(*[torch.arange(4)] * 2).t()[
        :, :10
    ]
    data["user", "to", "user"].edge_index = torch.tensor([[0], [1]])
    data["item", "to", "tag"].edge_index = torch.tensor([[3], [1]])
    return data


def test_hetero_ids_stay_local_and_rev_types_are_folded():
    source = shop()
    source["buys"].test_mask = torch.arange(10) == 6
    data = load_kg(ToUndirected()(source))
    names = Vocabulary.from_data(data)
    assert data.num_nodes == 11
    assert data.relation_names == ["buys", "user__to__user", "item__to__tag"]
    assert split_triples(data, "test").t().tolist() == [[1, 0, 7]]
    assert (names.entity_type(7), names.entity_id(7), names.entity(("item", 2))) == ("item", 2, 7)
    assert int(data.train_mask.sum()) == 9 + 2 + 1
    assert names.relation("rev_buys") == (0, True)
    assert names.relation(("item", "to", "tag")) == (2, False)


def test_a_rev_type_with_facts_of_its_own_is_kept():
    source = shop()
    source["item", "rev_buys", "user"].edge_index = torch.tensor([[3], [4]])
    assert named(load_kg(source))[-1] == (3, "rev_buys", 4)


def test_hetero_ids_are_checked_within_their_type():
    source = shop()
    source["buys"].edge_index = torch.tensor([[0], [4]])
    with pytest.raises(InputError, match="buys.*the number of 'item' nodes is 4"):
        load_kg(source)


@pytest.mark.parametrize("options", [{}, {"key": "y"}, {"key": "y", "split_labels": True}])
@pytest.mark.parametrize("reverse", [None, ("item", "rev_buys", "user")])
def test_random_link_split_leaks_nothing(reverse, options):
    source, kind = shop(), ("user", "buys", "item")
    source["tag"].num_nodes = 2
    split = RandomLinkSplit(
        0.2, 0.2, edge_types=kind, rev_edge_types=reverse, disjoint_train_ratio=2, **options
    )
    train, val, test = split(ToUndirected()(source))
    data = load_kg(train=train, val=val, test=test)
    bought = [[row for row in named(data, name) if "buys" in row[1]] for name in RAW]
    assert list(map(len, bought)) == [6, 2, 2] and len(named(data, "test")) == 2
    assert sorted(sum(bought, [])) == [
        (h, "buys", t) for h, t in source[kind].edge_index.t().tolist()
    ]


def test_random_link_split_of_a_plain_graph_is_refused_under_any_key():
    ring = Data(edge_index=torch.stack([torch.arange(20), torch.arange(20).roll(1)]), num_nodes=20)
    ring.edge_type = torch.arange(20) % 2
    train, val, _ = RandomLinkSplit(key="y")(ring)
    with pytest.raises(InputError, match="RandomLinkSplit"):
        load_kg(train=train, val=val)


@pytest.mark.parametrize("stated", [{}, {"num_relations": 3}])
def test_relations_that_to_undirected_added_up_are_refused(stated):
    edges = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 3]])
    source = Data(edge_index=edges, edge_type=torch.tensor([1, 2, 0, 2]), num_nodes=4, **stated)
    with pytest.raises(InputError, match="ToUndirected"):
        load_kg(ToUndirected()(source))
    source.edge_index = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]])
    source.num_nodes = 5
    assert load_kg(ToUndirected()(source)).edge_type.bincount().tolist() == [2, 2, 4]


def test_pykeen_inverses_are_not_counted():
    def factory(triples, entities):
        return SimpleNamespace(
            mapped_triples=torch.tensor(triples),
            entity_to_id=entities,
            relation_to_id={"r": 0},
            num_entities=len(entities),
            num_relations=2,
            real_num_relations=1,
        )

    train, test = factory([[1, 0, 0]], {"b": 1, "a": 0}), factory([[0, 0, 1]], {"c": 0, "a": 1})
    data = load_kg(train=train, test=test)
    assert data.num_relations == 1 and data.node_names == ["a", "b", "c"]
    assert [named(data, split) for split in RAW] == [[("b", "r", "a")], [], [("c", "r", "a")]]
    dataset = load_kg(SimpleNamespace(training=train, validation=None, testing=test))
    assert [named(dataset, split) for split in RAW] == [named(data, split) for split in RAW]
