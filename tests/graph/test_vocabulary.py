import json

import pytest
import torch

from tests.io.helpers import graph
from torch_mhr.data import Vocabulary
from torch_mhr.errors import InputError, UnknownNameError


def vocabulary(**attributes):
    return Vocabulary.from_data(graph([(0, 0, 1)], **attributes))


@pytest.fixture
def names():
    original = vocabulary(
        node_names=["Paris", "q2", "q3", "1", "1", "GO:7", "paris"],
        node_labels=["City", "Paris", "Twin", "TP53", "Twin", "Cell", "Hilton"],
        node_type=torch.tensor([0, 0, 0, 0, 1, 1, 1]),
        node_type_names=["gene", "disease"],
        relation_names=["/people/person/nationality", "/film/genre", "/music/genre", "not_part_of"],
        inverse_names={"rev_genre": 1},
    )
    return Vocabulary.from_json(json.loads(json.dumps(original.to_json())))


def test_ids_win_over_display_names_and_those_over_letter_case(names):
    asked = [
        "Paris",
        "paris",
        "TP53",
        "tp53",
        "Q2",
        "GO:7",
        "disease:GO:7",
        "gene:1",
        ("disease", 1),
    ]
    assert [names.entity(name) for name in asked] == [0, 6, 3, 3, 1, 5, 5, 3, 4]
    assert (names.entity_id(4), names.entity_type(4), names.entity_label(4)) == (
        "1",
        "disease",
        "Twin",
    )


def test_types_break_ties_and_ambiguous_names_list_their_candidates(names):
    assert names.entity("1", types=[1]) == names.entity("Twin", types={1}) == 4
    assert names.entity("q2", types=[1]) == 1
    with pytest.raises(UnknownNameError, match=r"'gene:1' \(TP53\), 'disease:1' \(Twin\)"):
        names.entity(1)
    with pytest.raises(UnknownNameError, match="types are: gene, disease"):
        names.entity(("drug", 1))


def test_relations_by_ending_and_alias(names):
    assert names.relation("Nationality") == names.relation("person/nationality") == (0, False)
    assert names.relation("rev_genre") == (1, True)
    with pytest.raises(UnknownNameError, match="'/film/genre', '/music/genre'"):
        names.relation("genre")
    with pytest.raises(UnknownNameError, match="close matches: 'not_part_of'"):
        names.relation("part_of")
    with pytest.raises(UnknownNameError, match="close matches: '/people/person/nationality'"):
        names.relation("natonality")


@pytest.mark.parametrize("others", [3, 20_000])
def test_unknown_names_get_close_matches(others):
    names = vocabulary(node_names=[*(f"Ashford {i}" for i in range(others)), "Asheville"])
    with pytest.raises(UnknownNameError, match="close matches: 'Asheville'"):
        names.entity("ashvile")


def test_unnamed_graphs_take_numbers():
    names = vocabulary(num_nodes=3)
    assert [names.entity(name) for name in (2, "2", torch.tensor(2))] == [2, 2, 2]
    assert (names.entity_id(2), names.entity_type(2), names.entity_label(2)) == (2, None, "2")
    assert names.relation("0") == (0, False)
    for name in (3, -1, "x"):
        with pytest.raises(UnknownNameError, match="numbered 0 to 2"):
            names.entity(name)
    with pytest.raises(InputError, match="string or an integer"):
        names.entity(1.5)


def test_maps_match_exact_types_and_ids(names):
    other = vocabulary(
        node_names=["1", "1", "PARIS", "q2"],
        node_type=torch.tensor([0, 1, 1, 0]),
        node_type_names=["disease", "gene"],
        relation_names=["genre", "/music/genre"],
    )
    assert names.entity_map(other).tolist() == [4, 3, -1, -1]
    assert names.relation_map(other).tolist() == [-1, 2]


@pytest.mark.parametrize(
    "content", [{}, {"num_entities": 2, "num_relations": 1, "entity_names": []}]
)
def test_damaged_json_is_refused(content):
    with pytest.raises(InputError, match="not a saved vocabulary"):
        Vocabulary.from_json(content)
