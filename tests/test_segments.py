import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch_mhr import segments as seg

counts = st.lists(st.integers(0, 6), min_size=1, max_size=8)


@given(counts)
def test_reductions_match_a_loop(count):
    layout = seg.Segments.from_counts(torch.tensor(count))
    value = torch.randn(sum(count)) * 30
    parts = value.split(count)
    expected = torch.stack([part.logsumexp(0) for part in parts])
    assert torch.allclose(seg.segment_logsumexp(value, layout.row, len(count)), expected)
    peaks = [max(part.tolist(), default=-torch.inf) for part in parts]
    assert seg.segment_max(value, layout.row, len(count)).tolist() == peaks
    softmax = torch.cat([part.log_softmax(0) for part in parts])
    assert torch.allclose(seg.segment_log_softmax(value, layout), softmax, atol=1e-5)


@pytest.mark.parametrize("size", [40, 9000])
@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_topk_matches_sorting_with_ties_and_infinities(size, scale):
    value = (torch.randn(size) * 20).round() * scale
    value[::7] = -torch.inf
    row, k = torch.randint(3, (size,)), torch.tensor([5, 0, 900, 2])
    expected = [
        i
        for segment in range(4)
        for i in sorted(seg.where(row == segment).tolist(), key=lambda i: -value[i])[: k[segment]]
    ]
    assert seg.segment_topk(value, row, 4, k).tolist() == expected


@given(st.lists(st.integers(0, 49), max_size=60))
def test_compact_matches_unique(keys):
    distinct, position = seg.compact(torch.tensor(keys, dtype=torch.long), 50)
    assert distinct.tolist() == sorted(set(keys))
    assert distinct[position].tolist() == keys


@given(st.sets(st.integers(0, 2**40), max_size=20), st.lists(st.integers(0, 2**40), max_size=20))
def test_find_is_exact(members, others):
    keys = [*others, *members, *(member + 2**20 for member in members)]
    found = seg.find(torch.tensor(sorted(members)).long(), torch.tensor(keys).long())
    assert found.tolist() == [i for i, key in enumerate(keys) if key in members]


def test_sampling_follows_the_weights_and_never_draws_a_zero():
    weight, ptr = torch.tensor([0.0, 1, 3, 0, 0, 5]), torch.tensor([0, 4, 6])
    drawn = seg.segment_sample(weight, ptr, torch.tensor([0, 1]).repeat(20_000))
    share = torch.bincount(drawn, minlength=6) / 20_000
    assert share.tolist() == pytest.approx([0, 0.25, 0.75, 0, 0, 1], abs=0.01)
    assert share[[0, 3, 4]].sum() == 0


@pytest.mark.parametrize("entities", [3, 200], ids=["dense", "sampled"])
def test_sampled_dot_has_the_values_and_gradients_of_gathering(entities):
    layout = seg.Segments.from_counts(torch.tensor([3, 0, 5, 1]))
    col, weight = torch.tensor([2, 0, 2, 1, 1, 0, 2, 1, 0]), torch.randn(9)
    x, table = torch.randn(4, 6, requires_grad=True), torch.randn(entities, 6, requires_grad=True)
    ours, plain = seg.sampled_dot(x, table, layout, col), (x[layout.row] * table[col]).sum(1)
    assert torch.allclose(ours, plain, atol=1e-5)
    grads = [torch.autograd.grad(out @ weight, [x, table]) for out in (ours, plain)]
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(*grads, strict=True))
