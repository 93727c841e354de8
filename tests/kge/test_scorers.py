import pytest
import torch
from torch_geometric import nn

from tests.graphs import family_splits, graph_of, random_triples
from torch_mhr import MHRWalker, kge, load_kg
from torch_mhr.errors import InputError
from torch_mhr.segments import Segments


class Own(nn.KGEModel):
    def forward(self, head_index, rel_type, tail_index):
        query = self.node_emb(head_index).sin() * self.rel_emb(rel_type)
        return -1e3 * (query - self.node_emb(tail_index)).square().sum(-1)


class Overridden(nn.DistMult):
    def forward(self, *triples):
        return -super().forward(*triples)


MODELS = [nn.ComplEx, nn.DistMult, nn.TransE, nn.RotatE, kge.ConvE, Own, Overridden]
NAMES = ["complex", "distmult", "transe", "rotate", "conve"]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("relations", [3, 6], ids=["plain", "with inverses"])
def test_many_tails_at_once_equal_the_models_own_forward(kind, relations):
    model = kind(9, relations, 12).eval()
    scorer = kge.Scorer(model, 9, 3)
    head, rel = torch.arange(6), torch.arange(6)
    h, r, t = head.repeat_interleave(9), rel.repeat_interleave(9), torch.arange(9).repeat(6)
    if relations == 3:
        forward = backward = torch.where(r < 3, model(h, r % 3, t), model(t, r % 3, h))
    else:
        forward, backward = model(h, r, t), model(t, (r + 3) % 6, h)
    layout = Segments.from_counts(torch.full((6,), 9))
    close = {"atol": 1e-4, "rtol": 1e-4}
    assert torch.allclose(scorer.tails(head, rel).flatten(), forward, **close)
    assert torch.allclose(scorer.pairs(head, rel, layout, t), forward, **close)
    assert torch.allclose(scorer.pairs(head, rel, layout, t, backwards=True), backward, **close)


@pytest.mark.parametrize("name", NAMES)
def test_pretraining_learns_calibrates_and_reloads(name, tmp_path):
    data = load_kg(**family_splits())
    model = kge.pretrain(name, data, steps=200, hidden_channels=16, batch_size=256, lr=0.05)
    assert isinstance(model, nn.KGEModel)
    # Guessing among the 8 countries gives .34, and among all entities .02.
    assert kge.evaluate(model, data)["tail"]["mrr"] > 0.6

    triples = data.edge_index[0], data.edge_type, data.edge_index[1]
    scorer = MHRWalker(data, model, hidden_channels=4).scorer
    layout = Segments.from_counts(torch.ones_like(triples[0]))
    true = scorer.worth(*triples[:2], layout, triples[2])
    false = scorer.worth(*triples[:2], layout, torch.randint_like(triples[2], data.num_nodes))
    assert min(true.min(), false.min()) >= 0 and max(true.max(), false.max()) < 1
    assert true.median() > 0.4 and false.median() < 0.1

    model.save_pretrained(tmp_path)
    assert torch.equal(kge.from_pretrained(tmp_path)(*triples), model(*triples))


def test_worth_ignores_the_scale_of_scores():
    triples = torch.tensor(random_triples(30, 2, 80)).t()
    model, worths = nn.DistMult(30, 2, 8), []
    for _ in range(2):
        scorer = kge.Scorer(model, 30, 2)
        scorer.calibrate(triples)
        worths.append(
            scorer.worth(*triples[:2], Segments.from_counts(0 * triples[0] + 1), triples[2])
        )
        model.rel_emb.weight.data *= 1000
    assert torch.allclose(*worths, atol=1e-4)


def test_sampled_negatives_train_and_repeat():
    data = load_kg(**family_splits())
    options = {"steps": 200, "hidden_channels": 16, "num_negatives": 32, "batch_size": 128}
    first, second = (kge.pretrain("complex", data, **options) for _ in range(2))
    assert torch.equal(first.node_emb.weight, second.node_emb.weight)
    assert kge.evaluate(first, data)["tail"]["mrr"] > 0.6


def test_evaluation_gives_worked_ranks():
    model = nn.DistMult(5, 1, 1)
    model.node_emb.weight.data = torch.tensor([[1.0], [2], [3], [4], [9]])
    model.rel_emb.weight.data.fill_(1)
    test = torch.tensor([False, False, True, True, True])
    triples = [(0, 0, 3), (1, 0, 2), (0, 0, 1), (0, 0, 4), (0, 0, 3)]
    result = kge.evaluate(model, graph_of(triples, train_mask=~test, test_mask=test))
    # (0, 0, 1) trails entity 2; entity 4 is unseen; the repeat of a training triple is left out.
    assert result["tail"]["mrr"] == pytest.approx((1 / 2 + 0) / 2)
    assert result["head"]["mrr"] == pytest.approx((1 / 5 + 0) / 2)


def test_the_users_scorer_is_left_alone():
    model = nn.ComplEx(9, 2, 8).train()
    walker = MHRWalker(graph_of(random_triples(9, 2, 30), 9), model, hidden_channels=8)
    walker.loss(*next(iter(walker.loader(batch_size=8)))).backward()
    assert model.training and all(p.requires_grad and p.grad is None for p in model.parameters())
    assert not any("scorer" in name for name in walker.state_dict())


def test_bad_scorers_are_refused(tmp_path):
    data = graph_of(random_triples(9, 2, 30), 9)
    with pytest.raises(InputError, match="scorer knows 5 entities"):
        MHRWalker(data, nn.ComplEx(5, 2, 8))
    with pytest.raises(InputError, match="did you mean 'complex'"):
        kge.pretrain("complx", data)
    with pytest.raises(InputError, match="without its code"):
        kge.save_pretrained(Own(3, 1, 2), tmp_path)
