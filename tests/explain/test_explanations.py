import csv
import itertools
import random
from html.parser import HTMLParser

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import QUICK, directed, family_rows, frame, graph_of, random_triples
from tests.reasoner.test_queries import COUNTRY
from torch_mhr import MHRWalker, Reasoner
from torch_mhr.explain import rules
from torch_mhr.explain.naming import IdPath, distinct_paths, short_labels
from torch_mhr.graph.graph import Graph

HELD_OUT = "person70", "citizen_of", COUNTRY["person70"]


def test_a_predicted_triple_keeps_its_score_and_gets_its_rule(family):
    explanation, predicted = family.explain(*HELD_OUT), family.predict(*HELD_OUT[:2])[0]
    assert explanation.rank == 1 and explanation.answer.score == pytest.approx(predicted.score)
    rule = explanation.rules[0]
    assert [(hop.id, inverse) for hop, inverse in rule.body] == [
        ("lives_in", False),
        ("in_country", False),
    ]
    assert (rule.support, rule.pairs, rule.estimated) == (140, 240, False)
    assert explanation.credit["paths"] > 0
    assert len({path.steps for path in explanation.paths}) == len(explanation.paths) > 1


def test_credit_adds_up_to_the_lead_over_an_average_candidate(family):
    engine = family._engine
    answers = next(engine.predictor(*engine.ids([[60], [2]])))
    ranker, short, x = engine.predictor.ranker, answers.shortlist, answers.inputs
    parts = ranker.credit(x, short.rel, short.segments, torch.tensor([3]))
    own, usual = ranker(torch.stack([x[3], x.mean(0)]), short.rel.repeat(2)).mean(1)
    assert sum(parts.values()).item() == pytest.approx((own - usual).item(), abs=1e-3)


def test_a_known_triple_is_explained_without_its_own_edge(family):
    triple = "person150", "citizen_of", COUNTRY["person150"]
    explanation = family.explain(*triple, paths=50)
    steps = {(s.head.id, s.relation.id, s.tail.id) for p in explanation.paths for s in p.steps}
    assert explanation.known == "train" and explanation.rank == 1
    assert steps and triple not in steps


def test_explain_finds_what_the_beam_missed_or_says_that_there_is_nothing():
    rows = [*family_rows(), ("island", "near", "reef")]
    reasoner = Reasoner.fit(frame(rows), **QUICK | {"steps": 2, "beam_size": 1})
    reached = {a.entity.id for a in reasoner.predict("person1", "citizen_of", top=999)}
    assert set(COUNTRY.values()) - reached == {COUNTRY["person1"]}  # common answers need no beam
    near = nx.ego_graph(nx.Graph([(h, t) for h, _, t in rows]), "person1", radius=3)
    missed = sorted(set(near) - reached - {"person1", COUNTRY["person1"]})
    facts = reasoner.score([("person1", "citizen_of", tail) for tail in [*missed, "reef"]])
    assert missed and all(fact.rank for fact in facts[:-1]) and facts[-1].answer is None
    assert reasoner.explain("person1", "citizen_of", missed[0]).paths
    assert "No path" in str(reasoner.explain("person1", "citizen_of", "reef"))


def test_cycles_detours_and_repeats_give_way_to_plain_distinct_paths():
    cycle, plain = IdPath((0, 1, 0, 9), (0, 5, 1), -1.0), IdPath((0, 1, 9), (0, 1), -3.0)
    detour, same_rule = IdPath((0, 1, 2, 9), (0, 2, 3), -2.0), IdPath((0, 3, 9), (0, 1), -4.0)
    new_rule = IdPath((0, 4, 9), (2, 2), -5.0)
    walks = [cycle, detour, plain, same_rule, new_rule]
    assert distinct_paths(walks, 2) == [plain, new_rule]
    assert distinct_paths(walks, 9) == [plain, same_rule, new_rule]
    assert distinct_paths([cycle], 3) == [((0, 9), (1,), -1.0)]


def test_long_relation_names_keep_the_ending_that_tells_them_apart():
    names = [
        "/people/person/gender",
        "/film/film/genre",
        "/tv/program/genre",
        "a/b",
        "http://x/y#z",
    ]
    assert short_labels(names) == ["gender", "film/genre", "program/genre", "a/b", "z"]


@given(st.integers(0, 1000), st.lists(st.integers(0, 3), min_size=1, max_size=4))
def test_rule_counts_match_brute_force(seed, body):
    triples = random_triples(7, 2, 20, seed)
    edges = directed(triples, 2)
    pairs = {
        (nodes[0], nodes[-1])
        for nodes in itertools.permutations(range(7), len(body) + 1)
        if all(edge in edges for edge in zip(nodes, body, nodes[1:], strict=False))
    }
    expected = sum((x, 0, y) in edges for x, y in pairs), len(pairs), False
    assert rules.count_rule(Graph(torch.tensor(triples).t(), 7, 2), 0, tuple(body)) == expected


def test_large_joins_are_estimated_and_say_so(monkeypatch):
    graph = Graph(torch.tensor(random_triples(300, 2, 9000)).t(), 300, 2)
    exact = rules.count_rule(graph, 0, (1, 3))
    monkeypatch.setattr(rules, "MOST_PATHS", 20_000)
    *counts, estimated = rules.count_rule(graph, 0, (1, 3))
    assert estimated and not exact[2] and counts == pytest.approx(exact[:2], rel=0.15)


def test_rules_lead_with_the_true_pattern_and_export(family, tmp_path):
    found = family.rules("citizen_of")
    found.to_anyburl(tmp_path / "rules")
    first = (tmp_path / "rules").read_text().splitlines()[0]
    assert first == f"240\t140\t{140 / 240}\tcitizen_of(X,Y) <= lives_in(X,A), in_country(A,Y)"


def test_the_edge_mask_indexes_the_users_own_edges():
    triples = random_triples(30, 3, 120)
    reasoner = Reasoner.fit(graph_of(triples), **QUICK | {"steps": 2})
    explanation = reasoner.explain(*triples[0])
    used = {(s.head.id, s.relation.id, s.tail.id) for p in explanation.paths for s in p.steps}
    for order, data in ((triples, None), (triples[::-1], graph_of(triples[::-1]))):
        converted = explanation.to_pyg(data)
        assert converted.validate() and converted.edge_mask.max() == 1
        assert (converted.edge_mask > 0).tolist() == [triple in used for triple in order]


def test_names_stay_text(tmp_path):
    script, formula, escape = '<script>alert("x")</script>', "=SUM(A1)", "[red]\x1b[2Jx"
    rows = [(script, "<b>", escape), (escape, "r", formula), (script, "r", "z"), ("z", "r", escape)]
    reasoner = Reasoner.fit(frame(rows), **QUICK | {"steps": 2})
    prediction, explanation = reasoner.predict(script, "r"), reasoner.explain(script, "r", formula)
    assert "\x1b" not in f"{prediction}{explanation}" and "[red]\\x1b" in str(explanation)

    class Page(HTMLParser):
        tags, text = [], []

        def handle_starttag(self, tag, attrs):
            self.tags.append(tag)
            assert all(value == "data:," for name, value in attrs if name in ("src", "href"))

        def handle_data(self, data):
            self.text.append(data)

    for page in (explanation.to_html(), explanation.to_svg(), prediction._repr_html_()):
        Page().feed(page)
    assert "svg" in Page.tags and not {"script", "b"} & set(Page.tags)
    assert script in Page.text

    prediction.to_csv(tmp_path / "out.csv")
    cells = [
        cell for row in csv.reader((tmp_path / "out.csv").read_text().splitlines()) for cell in row
    ]
    assert f"'{formula}" in cells and formula not in cells


def test_a_fact_is_not_its_own_evidence():
    """Each drug treats a disease of its own, so no other drug joins the two."""
    graph = Graph(torch.tensor([(n, 0, 50 + n) for n in range(50)]).t(), 100, 1)
    assert rules.count_rule(graph, 0, (0, 1, 0)) == (0, 0, False)


@pytest.mark.parametrize("seed", range(4))
def test_a_sampled_support_never_passes_the_number_of_facts(seed, monkeypatch):
    rng = random.Random(seed)
    triples = {
        (h, 0, 100 + rng.randrange(30)) for h in range(100) for _ in range(1 + 25 * (h % 9 == 0))
    }
    graph = Graph(torch.tensor([*triples]).t(), 130, 1)
    exact = rules.count_rule(graph, 0, (0, 1, 0))
    monkeypatch.setattr(rules, "MOST_PATHS", 2000)
    support, pairs, estimated = rules.count_rule(graph, 0, (0, 1, 0))
    assert estimated and not exact[2] and support <= min(len(triples), pairs)
    assert support == pytest.approx(exact[0], rel=0.25)


def test_explain_shows_a_shortest_path_and_puts_hubs_last():
    rows = [
        ("drug", "binds", "gene"),
        ("gene", "causes", "disease"),
        ("other", "treats", "disease"),
    ]
    for via in ("hub", "rare"):
        rows += [("drug", "a", via), (via, "b", f"{via}2"), (f"{via}2", "c", "disease")]
    rows += [("hub", "d", f"x{n}") for n in range(200)]
    walker = MHRWalker(frame(rows), hidden_channels=4, max_hops=4)
    number = walker.data.relation_names.index

    def preferring_detours(_, inputs, logit):
        rel = inputs[1].parts[0].at
        return 0 * logit - 30 * ((rel == number("binds")) | (rel == number("d")))

    walker.policy.action_net.register_forward_hook(preferring_detours)
    reasoner = Reasoner.from_walker(walker)
    for most, expected in ((1, ["gene"]), (2, ["rare", "gene"]), (3, ["rare", "hub", "gene"])):
        paths = reasoner.explain("drug", "treats", "disease", paths=most).paths
        assert [path.steps[0].end.id for path in paths] == expected


def test_explain_finds_a_path_that_both_of_its_hubs_have_dropped():
    rows = [(hub, "near", f"{hub}{n}") for hub in "ab" for n in range(5)]
    rows += [(f"a{n}", "near", "far") for n in range(5)]
    rows += [(f"b{n}", "near", "away") for n in range(5)] + [("a", "near", "m"), ("b", "near", "m")]
    reasoner = Reasoner.from_walker(MHRWalker(frame(rows), hidden_channels=4, max_actions=2))
    assert str(reasoner.explain("a", "near", "b").paths[0]) == "a -[near]-> m <-[near]- b"
