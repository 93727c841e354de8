import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch_mhr.search.choice import Choice
from torch_mhr.segments import Segments


@given(st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_log_probabilities_entropy_and_gradients_match_torchs_softmax(count):
    value = (torch.randn(sum(count), dtype=torch.double) * 5).requires_grad_()
    choice = Choice.of(value + 0, Segments.from_counts(torch.tensor(count)), entropy=True)
    ours = torch.cat([choice.log_prob(torch.arange(len(value))), choice.entropy])
    parts = [torch.distributions.Categorical(logits=part) for part in value.split(count)]
    plain = torch.cat([*(part.logits for part in parts), *(part.entropy()[None] for part in parts)])
    assert torch.allclose(ours, plain)
    weight = torch.randn_like(plain)
    assert torch.allclose(*(torch.autograd.grad(out @ weight, value)[0] for out in (ours, plain)))


def chances(weights, dropout):
    """Each action's chance, by listing every set that dropout can leave."""
    total = torch.zeros(len(weights))
    for kept in itertools.product([0, 1], repeat=len(weights)):
        left = torch.tensor(kept) * weights
        left = left if left.any() else (weights > 0).float()
        total += dropout ** kept.count(0) * (1 - dropout) ** kept.count(1) * left / left.sum()
    return total


@pytest.mark.parametrize("dropout", [0, 0.1, 0.5, 0.95])
def test_draws_follow_the_dropped_softmax_and_never_take_a_hidden_action(dropout):
    weights = torch.tensor([0.0, 1, 3, 12, 0, 0, 5, 1])
    choice = Choice.of(weights.log().clamp(min=-1e9), Segments.from_counts(torch.tensor([5, 2, 1])))
    drawn = choice.draw(torch.arange(3).repeat(40_000), dropout)
    share = torch.bincount(drawn, minlength=8) / 40_000
    expected = torch.cat([chances(part, dropout) for part in weights.split([5, 2, 1])])
    assert share.tolist() == pytest.approx(expected.tolist(), abs=0.01)
    assert share[weights == 0].sum() == 0
