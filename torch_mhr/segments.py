"""Ragged-tensor primitives.

A ragged tensor is a flat tensor of M values in S segments. `row` [M] names each value's segment;
where the values are sorted by segment, `ptr` [S + 1] marks where each one starts.
"""

import warnings
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import index_to_mask, scatter, segment

# A dense product costs about an eighth as much a pair as a sampled one, once the table is read.
_DENSE_ADVANTAGE = 8


class Segments(NamedTuple):
    """The layout of a ragged tensor whose values are sorted by segment."""

    ptr: Tensor
    row: Tensor

    @classmethod
    def from_counts(cls, count: Tensor) -> "Segments":
        return cls(offsets(count), torch.repeat_interleave(count))

    @classmethod
    def from_rows(cls, row: Tensor, size: int) -> "Segments":
        return cls(torch.searchsorted(row, torch.arange(size + 1, device=row.device)), row)

    def spread(self, value: Tensor) -> Tensor:
        """Repeats one value a segment, [S, ...], for each of its members, [M, ...]."""
        return pick(value, self.row)

    def sum(self, value: Tensor) -> Tensor:
        return segment(value, self.ptr)


def pick(value: Tensor, index: Tensor) -> Tensor:
    """`value[index]` for a flat index; on a CPU, several times as fast."""
    return value.index_select(0, index)


def where(mask: Tensor) -> Tensor:
    """The positions at which a flat mask is true."""
    return mask.nonzero().view(-1)


def arange_like(value: Tensor) -> Tensor:
    return torch.arange(len(value), device=value.device)


def spaced(size: int, most: int, device: torch.device) -> Tensor:
    """At most `most` evenly spaced positions below `size`: a sample that needs no seed."""
    count = min(size, most)
    return torch.arange(count, device=device) * size // max(count, 1)


def offsets(count: Tensor) -> Tensor:
    return F.pad(count.cumsum(0), (1, 0))


def expand(start: Tensor, count: Tensor) -> tuple[Segments, Tensor]:
    """Concatenates the ranges [start, start + count); returns their layout and their members."""
    segments = Segments.from_counts(count)
    return segments, segments.spread(start - segments.ptr[:-1]).add_(arange_like(segments.row))


def expand_rows(ptr: Tensor, index: Tensor) -> tuple[Segments, Tensor]:
    """`expand` for the rows `index` of a CSR structure."""
    start = pick(ptr, index)
    return expand(start, pick(ptr, index + 1) - start)


def marked(keys: Tensor, size: int) -> Tensor:
    """A mask of `size` that is true at `keys`."""
    return index_to_mask(keys, size)


def compact(keys: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The sorted distinct `keys`, all below `size`, and each key's position among them."""
    if size > 4 * len(keys):
        return keys.unique(return_inverse=True)
    # The table is no larger than the work already done, and saves a sort.
    seen = marked(keys, size)
    return where(seen), pick(seen.cumsum(0).sub_(1), keys)


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Each key's place among the sorted distinct keys, and where each of those first occurs."""
    first, place = keys.unique(return_inverse=True)
    return place, first.scatter_reduce_(0, place, arange_like(keys), "amin", include_self=False)


def locate(sorted_keys: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Each key's position in `sorted_keys`, and whether it is there."""
    if len(sorted_keys) == 0:
        return torch.zeros_like(keys), torch.zeros_like(keys, dtype=torch.bool)
    position = torch.searchsorted(sorted_keys, keys).clamp_(max=len(sorted_keys) - 1)
    return position, pick(sorted_keys, position) == keys


def find(sorted_keys: Tensor, keys: Tensor, size: int) -> Tensor:
    """The positions of those `keys` that are in `sorted_keys`, all being below `size`."""
    if size <= max(8 * len(keys), 64 * len(sorted_keys)):
        return where(pick(marked(sorted_keys, size), keys))
    # A table of the keys' low bits spares about 97% of the others a binary search.
    mask = (1 << (32 * len(sorted_keys)).bit_length()) - 1
    likely = where(pick(marked(sorted_keys & mask, mask + 1), keys & mask))
    return likely[locate(sorted_keys, pick(keys, likely))[1]]


def segment_max(value: Tensor, row: Tensor, size: int) -> Tensor:
    """The maximum of each segment; -inf for an empty one, where PyG's gives 0."""
    if size == 1 and len(value):
        return value.amax(0, keepdim=True)
    return value.new_full((size,), -torch.inf).scatter_reduce_(0, row, value, "amax")


def segment_sum(value: Tensor, row: Tensor, size: int) -> Tensor:
    return scatter(value, row, dim_size=size)


def segment_logsumexp(value: Tensor, row: Tensor, size: int) -> Tensor:
    """log Σ exp over each segment of finite values; -inf for an empty one."""
    peak = segment_max(value.detach(), row, size)
    total = segment_sum((value - pick(peak, row)).exp(), row, size)
    return total.clamp(min=1e-30).log() + peak


def segment_argsort(value: Tensor, row: Tensor) -> Tensor:
    """Orders by segment, then by falling value. Ties keep their order."""
    # One integer sort: flipping the low bits of negative floats makes their bits order like them.
    bits = (0.0 - value.float()).view(torch.int32)
    return ((row << 32) + (bits ^ ((bits >> 31) & 0x7FFFFFFF))).argsort(stable=True)


def segment_topk(value: Tensor, row: Tensor, size: int, k: int | Tensor) -> Tensor:
    """The positions of each segment's k largest values, by segment and then best first."""
    if size == 1 and (most := min(int(k), len(value))) > 0:  # one query: far fewer calls
        near = where(value >= value.topk(most, sorted=False).values.min())
        return pick(near, pick(value, near).argsort(descending=True, stable=True)[:most])
    limit = torch.as_tensor(k, device=row.device).expand(size)
    survivors = _near_top(value, row, limit) if len(value) > 512 * size else arange_like(value)
    order = pick(survivors, segment_argsort(pick(value, survivors), pick(row, survivors)))
    segments = Segments.from_rows(pick(row, order), size)
    return order[arange_like(order) < segments.spread(segments.ptr[:-1] + limit)]


def _near_top(value: Tensor, row: Tensor, k: Tensor) -> Tensor:
    """A small superset of each segment's top k, from a histogram: most values are never sorted."""
    value, bins = value.float(), 512
    gap = pick(segment_max(value, row, len(k)) + 2**-4, row).sub_(value)
    # A float's leading bits are a logarithmic scale: 32 bins an octave, from 2^-4 upwards.
    level = (gap.view(torch.int32) >> 18).sub_((127 - 4) << 5).clamp_(0, bins - 1)
    histogram = torch.bincount(torch.add(level, row, alpha=bins), minlength=len(k) * bins)
    cut = (histogram.view(-1, bins).cumsum(1) < k[:, None]).sum(1, dtype=torch.int32)
    return where(level <= pick(cut, row))


def spend(merit: Tensor, cost: Tensor, row: Tensor, size: int, budget: int) -> Tensor:
    """How much of each item's `cost` is paid when each row spends `budget` in order of `merit`."""
    order = segment_argsort(merit, row)
    spent = offsets(pick(cost, order))
    left = budget - spent[:-1] + pick(pick(spent, Segments.from_rows(row, size).ptr), row)
    return cost.minimum(torch.empty_like(left).index_copy_(0, order, left.clamp_(min=0)))


def safe_exp(log_prob: Tensor) -> Tensor:
    """exp with results below e^-40 set to zero: subnormal floats slow a CPU a hundredfold."""
    return F.threshold(log_prob.clamp(min=-41.0).exp(), 4.3e-18, 0.0)


def _bags(table: Tensor, ptr: Tensor, col: Tensor, weight: Tensor) -> Tensor:
    return F.embedding_bag(
        col, table.detach(), ptr, mode="sum", per_sample_weights=weight, include_last_offset=True
    )


def _transposed_bags(x: Tensor, row: Tensor, col: Tensor, weight: Tensor, size: int) -> Tensor:
    order = col.int().argsort(stable=True)
    ptr = offsets(torch.bincount(col, minlength=size))
    return _bags(x, ptr, pick(row, order), pick(weight, order))


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, segments: Segments, col: Tensor, weight: Tensor) -> Tensor:
        ctx.layout = (segments.row, col, weight, len(table))
        return _bags(table, segments.ptr, col, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _transposed_bags(grad.contiguous(), *ctx.layout), None, None, None


def weighted_sum(table: Tensor, segments: Segments, col: Tensor, weight: Tensor) -> Tensor:
    """Σ weight · table[col] over each segment, [S, width]. Only `table` gets a gradient."""
    return _WeightedSum.apply(table, segments, col, weight)


def _sampled_product(x: Tensor, table: Tensor, ptr: Tensor, col: Tensor) -> Tensor:
    pattern = torch.sparse_csr_tensor(ptr, col, x.new_zeros(len(col)), (len(x), len(table)))
    return torch.sparse.sampled_addmm(pattern, x, table.t(), beta=0.0).values()


# Torch calls its CSR layout a beta, once. Searches run in threads, which cannot catch warnings.
with warnings.catch_warnings(action="ignore"):
    _sampled_product(torch.ones(1, 1), torch.ones(1, 1), torch.arange(2), torch.arange(1))


class _SampledDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor, segments: Segments, col: Tensor) -> Tensor:
        ctx.layout = (segments, col)
        ctx.save_for_backward(x, table)
        return _sampled_product(x, table, segments.ptr, col)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, table), (segments, col) = ctx.saved_tensors, ctx.layout
        grad = grad.contiguous()
        grad_table = _transposed_bags(x, segments.row, col, grad, len(table))
        return _bags(table, segments.ptr, col, grad), grad_table, None, None


def sampled_dot(x: Tensor, table: Tensor, segments: Segments, col: Tensor) -> Tensor:
    """x[row] · table[col] for each of M pairs, without an [M, width] tensor."""
    # This also covers more pairs than the product has entries, which a CSR tensor cannot hold.
    if max(len(x), _DENSE_ADVANTAGE) * len(table) <= _DENSE_ADVANTAGE * len(col):
        return pick((x @ table.t()).view(-1), torch.add(col, segments.row, alpha=len(table)))
    if x.dtype.itemsize < 4 or table.dtype.itemsize < 4:  # autocast; the kernel lacks halves
        x, table = x.float(), table.float()
    return _SampledDot.apply(x.contiguous(), table.contiguous(), segments, col)
