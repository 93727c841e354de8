"""One probability, which comes true; and what `evaluate` says about trusting the model."""

import math
import random
from collections import Counter, defaultdict

import pytest
import torch

from tests.graphs import (
    QUICK,
    directed,
    family_rows,
    family_splits,
    frame,
    graph_of,
    random_triples,
)
from tests.reasoner.test_queries import COUNTRY, SPLITS
from torch_mhr import Reasoner, load_kg
from torch_mhr.metrics import mrr_intervals

BRIEF = QUICK | {"steps": 10}


@pytest.mark.parametrize("seed", range(4))
def test_a_query_with_no_answer_abstains_and_keeps_its_guesses(seed):
    reasoner = Reasoner.fit(load_kg(**family_splits()), seed=seed, lr=0.02, **QUICK)
    nonsense = [(f"food{n}", "citizen_of", None) for n in range(12)]
    answered = [(f"person{n}", "citizen_of", None) for n in range(120, 160)]
    for prediction in reasoner.predict_batch(nonsense + answered):
        assert prediction.abstain and prediction[0].probability < 0.1
        assert "I don't know" in str(prediction)
    held = [(head, relation, None) for head, relation, _ in SPLITS["test"]]
    assert not any(prediction.abstain for prediction in reasoner.predict_batch(held))
    assert reasoner.evaluate()["top_answers"]["curve"][0]["answer_rate"] == 1


@pytest.mark.parametrize("seed", range(4))
def test_nonsense_abstains_on_a_tiny_graph(seed):
    rows = [(f"city{k}", "in", f"country{k // 2}") for k in range(6)]
    for n in range(12):
        rows += [
            (f"p{n}", "lives_in", f"city{n % 6}"),
            (f"p{n}", "citizen_of", f"country{n % 6 // 2}"),
        ]
    reasoner = Reasoner.fit(frame(rows), steps=30, seed=seed, progress=False)
    queries = [("p0", "lives_in"), ("city0", "citizen_of"), ("country0", "lives_in"), ("p1", "in")]
    assert all(reasoner.predict(*query).abstain for query in queries)


def test_where_nothing_could_be_held_out_fit_says_so_and_gives_no_probability(caplog):
    star = Reasoner.fit(frame([("hub", "has", f"x{n}") for n in range(300)]), **BRIEF)
    assert "No triple could be held out" in caplog.text
    prediction = star.predict("x1", "has")
    assert prediction.abstain and prediction.answers
    results = prediction, star.explain("x1", "has", "x2"), star.discover("has")
    assert all("probability" not in str(result) for result in results)
    assert star.score([("x1", "has", "x2")]).to_json()[0]["probability"] is None


def test_every_command_gives_a_triple_the_same_probability():
    rows = [row for row in family_rows() if row[:2] != ("person0", "citizen_of")]
    reasoner = Reasoner.fit(frame(rows), **BRIEF)
    for assume_answer in (False, True):
        for fact in reasoner.discover("citizen_of", top=3, assume_answer=assume_answer):
            triple, options = (
                (fact.head.id, "citizen_of", fact.tail.id),
                {"assume_answer": assume_answer},
            )
            answers = (
                *reasoner.predict(*triple[:2], candidates=[triple[2]], **options),
                reasoner.score([triple], **options)[0].answer,
                reasoner.explain(*triple, **options).answer,
            )
            expected = [fact.answer.probability] * 3
            assert [answer.probability for answer in answers] == pytest.approx(expected, abs=2e-3)


def test_assuming_an_answer_raises_a_doubtful_probability(family):
    plain, assumed = (family.predict("person150", "likes", assume_answer=a) for a in (False, True))
    assert plain[0].probability < 0.02 < assumed[0].probability
    assert [answer.entity for answer in plain] == [answer.entity for answer in assumed]


def test_a_sure_fact_gets_both_splits_and_only_the_size_of_the_test_split_counts(family):
    splits = family_splits()
    assert family.predict("person70", "citizen_of")[0].probability > 0.85
    chances = []
    for size in (0, 10, 20):
        test = {"test": frame([("city1", "likes", "food1")] * size)} if size else {}
        reasoner = Reasoner.fit(load_kg(train=splits["train"], val=splits["val"], **test), **BRIEF)
        chances.append(
            reasoner.score([("person70", "citizen_of", COUNTRY["person70"])])[0].answer.probability
        )
    valid = chances[1] * 60 / 70
    assert chances == pytest.approx([min(valid / (1 - valid), 0.995), chances[1], valid * 80 / 60])


@pytest.fixture(scope="module")
def clubs():
    """Members like half of their club's things; of some the citizenship is lost for good."""
    rng, rows = random.Random(0), family_rows(people=900)
    rows = [
        row for row in rows if row[1] != "likes" and (row[1] != "citizen_of" or rng.random() < 0.8)
    ]
    for person in range(900):
        rows.append((f"person{person}", "member_of", f"club{person % 30}"))
        things = [f"thing{person % 30}.{n}" for n in range(6) if rng.random() < 0.5]
        rows += [(f"person{person}", "likes", thing) for thing in things]
    rng.shuffle(rows)
    return {"train": frame(rows[1200:]), "val": frame(rows[:600]), "test": frame(rows[600:1200])}


def test_probabilities_add_up_to_the_hits_in_a_withheld_file(clubs):
    """Each file takes a turn at validation, since either is only a sample of what is missing."""
    lists = defaultdict(list)
    for given, withheld in (("test", "val"), ("val", "test")):
        reasoner = Reasoner.fit(load_kg(train=clubs["train"], val=clubs[given]), **QUICK)
        true = set(clubs[withheld].itertuples(index=False, name=None))
        for relation, top in (("citizen_of", 100), ("likes", 100), ("likes", 1000)):
            for fact in reasoner.discover(relation, top=top, paths=1):
                hit = (fact.head.id, relation, fact.tail.id) in true
                lists[relation, top].append((fact.answer.probability, hit))
        for relation in ("likes", "citizen_of", "in_country"):
            queries = [(f"person{n}", relation, None) for n in range(900)]
            for prediction in reasoner.predict_batch(queries, paths=1):
                for answer in (answer for answer in prediction if not answer.known):
                    hit = (prediction.query["head"], relation, answer.entity.id) in true
                    lists[relation].append((answer.probability, hit))
    for rows in lists.values():
        promised, hits = map(sum, zip(*rows, strict=True))
        assert abs(hits - promised) < max(0.3 * promised, 2.5 * math.sqrt(promised))

    result = reasoner.with_graph(load_kg(**clubs)).evaluate()
    promised, hits = (sum(band[key] for band in result["backtest"]) for key in ("promised", "hits"))
    assert hits > 300 and promised == pytest.approx(hits, rel=0.25)
    assert f"{result['backtest'][2]['hits']:,} came true" in str(result)


def test_the_baselines_match_plain_ones(caplog):
    triples = list(dict.fromkeys(random_triples(40, 3, 330)))
    triples = [(h, r, t) for h, r, t in triples if h != t]
    place = torch.arange(len(triples))
    data = graph_of(triples, val_mask=place < 30, test_mask=(place >= 30) & (place < 70))
    result = Reasoner.fit(data, **BRIEF).evaluate()
    assert "for popularity" in caplog.messages[-1]

    edges, known, pairs = directed(triples[70:], 3), directed(triples, 3), defaultdict(set)
    for h, r, t in edges:
        pairs[h].add((r, t))
    uses = Counter(pair for own in pairs.values() for pair in own)

    def product(a, b):
        return sum(math.log(40 / uses[pair]) ** 2 for pair in pairs[a] & pairs[b])

    def votes(head, voter):
        return (
            product(head, voter) ** 2
            / (product(head, head) * product(voter, voter))
            * (head != voter)
        )

    for name, weight in (("popularity", lambda *_: 1), ("neighbours", votes)):
        total = 0
        for head, rel, tail in directed(triples[30:70], 3):
            scores = Counter()
            for voter, _, answer in (edge for edge in edges if edge[1] == rel):
                scores[answer] += weight(head, voter)
            rivals = [s for e, s in scores.items() if (head, rel, e) not in known and e != head]
            if own := scores[tail]:
                total += 1 / (1 + sum(s > own for s in rivals) + rivals.count(own) / 2)
        assert result["baselines"][name]["both"]["mrr"] == pytest.approx(total / 80, abs=1e-4)
        assert result["baselines"][name].keys() == {"tail", "head", "both"}


def test_the_bootstrap_interval_is_the_normal_one_for_many_triples():
    ranks = torch.randint(1, 6, (2, 4000)).float()
    for interval, own in zip(
        mrr_intervals(ranks), (*(1 / ranks), (1 / ranks).mean(0)), strict=True
    ):
        half = 1.96 * own.std().item() / math.sqrt(4000)
        mean = own.mean().item()
        assert interval == pytest.approx([mean - half, mean + half], abs=half / 6)
