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
    alone = sorted(range(size), key=lambda i: -value[i])[:900]
    assert seg.segment_topk(value, 0 * row, 1, 900).tolist() == alone


@given(st.lists(st.integers(0, 49), max_size=60))
def test_compact_matches_unique(keys):
    distinct, position = seg.compact(torch.tensor(keys, dtype=torch.long), 50)
    assert distinct.tolist() == sorted(set(keys))
    assert distinct[position].tolist() == keys


@pytest.mark.parametrize("size", [50, 2**41], ids=["by table", "by search"])
@given(st.sets(st.integers(0, 2**40), max_size=20), st.lists(st.integers(0, 2**40), max_size=20))
def test_find_is_exact(size, members, others):
    members = {member % size for member in members}
    keys = [key % size for key in (*others, *members, *(member + 2**20 for member in members))]
    found = seg.find(torch.tensor(sorted(members)).long(), torch.tensor(keys).long(), size)
    assert found.tolist() == [i for i, key in enumerate(keys) if key in members]


@given(st.lists(st.integers(0, 9), max_size=30))
def test_distinct_points_to_first_occurrences(keys):
    place, first = seg.distinct(torch.tensor(keys, dtype=torch.long))
    assert first.tolist() == [keys.index(key) for key in sorted(set(keys))]
    assert [keys[i] for i in first[place]] == keys


@pytest.mark.parametrize("entities", [3, 200], ids=["dense", "sampled"])
def test_sampled_dot_has_the_values_and_gradients_of_gathering(entities):
    layout = seg.Segments.from_counts(torch.tensor([3, 0, 5, 1]))
    col, weight = torch.tensor([2, 0, 2, 1, 1, 0, 2, 1, 0]), torch.randn(9)
    x, table = torch.randn(4, 6, requires_grad=True), torch.randn(entities, 6, requires_grad=True)
    ours, plain = seg.sampled_dot(x, table, layout, col), (x[layout.row] * table[col]).sum(1)
    assert torch.allclose(ours, plain, atol=1e-5)
    grads = [torch.autograd.grad(out @ weight, [x, table]) for out in (ours, plain)]
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(*grads, strict=True))


@pytest.mark.parametrize("rows", [1, 3, 9])
@pytest.mark.parametrize("entities", [1, 17, 40])
def test_sampled_dot_takes_more_pairs_than_the_product_has_entries(rows, entities):
    layout = seg.Segments.from_counts(torch.full((rows,), entities + 1))
    col = torch.randint(entities, layout.row.shape)
    x, table = torch.randn(rows, 4), torch.randn(entities, 4)
    plain = (x[layout.row] * table[col]).sum(1)
    assert torch.allclose(seg.sampled_dot(x, table, layout, col), plain, atol=1e-5)
