"""PyG's four embedding models, with their scores restated as vector comparisons."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import kge

from torch_mhr.kge.base import VectorModel
from torch_mhr.segments import Segments, pick


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    """The product of complex vectors stored as [real ; imaginary]."""
    (a_re, a_im), (b_re, b_im) = a.chunk(2, dim=1), b.chunk(2, dim=1)
    real = (a_re * b_re).addcmul_(a_im, b_im, value=-1)
    return torch.cat([real, (a_re * b_im).addcmul_(a_im, b_re)], dim=1)


def _conjugate(a: Tensor) -> Tensor:
    real, imaginary = a.chunk(2, dim=1)
    return torch.cat([real, -imaginary], dim=1)


class Bilinear(VectorModel):
    """Models that multiply head, relation and tail, and take the N3 penalty."""

    def cubed_norm(self, vector: Tensor) -> Tensor:
        """Σ |x|³ over each row (Lacroix et al. 2018)."""
        return (vector.abs() * vector.square()).sum(1)


class _ComplexValued(VectorModel):
    def nodes(self, index: Tensor) -> Tensor:
        return torch.cat([self.node_emb(index), self.node_emb_im(index)], dim=1)

    def combine(self, node: Tensor, rel: Tensor) -> Tensor:
        return _multiply(node, rel)

    def reverse(self, rel: Tensor) -> Tensor:
        return _conjugate(rel)


class _Distance(VectorModel):
    """Models whose score is a constant less the distance from the query to the tail."""

    p_norm = 2.0

    def _ceiling(self) -> float:
        return 0.0

    def compare(self, query: Tensor, node: Tensor) -> Tensor:
        return self._ceiling() - torch.cdist(query, node, p=self.p_norm)

    def compare_pairs(self, query: Tensor, node: Tensor, segments: Segments, col: Tensor) -> Tensor:
        parts = zip(segments.row.split(16384), col.split(16384), strict=True)
        gaps = [(pick(query, a) - pick(node, b)).norm(p=self.p_norm, dim=1) for a, b in parts]
        return self._ceiling() - torch.cat(gaps)


class ComplEx(_ComplexValued, Bilinear, kge.ComplEx, name="complex"):
    """PyG's ComplEx: Re⟨head, relation, conjugate of tail⟩."""

    def relations(self, index: Tensor) -> Tensor:
        return torch.cat([self.rel_emb(index), self.rel_emb_im(index)], dim=1)

    def cubed_norm(self, vector: Tensor) -> Tensor:
        real, imaginary = vector.chunk(2, dim=1)
        square = real * real + imaginary * imaginary
        # The gradient of s^1.5 is 1.5 √s; this has the same one, and is finite at zero.
        root = square.detach().sqrt()
        return ((1.5 * square - 0.5 * square.detach()) * root).sum(1)


class DistMult(Bilinear, kge.DistMult, name="distmult"):
    """PyG's DistMult: ⟨head, relation, tail⟩."""

    options = ("margin",)

    def combine(self, node: Tensor, rel: Tensor) -> Tensor:
        return node * rel

    def reverse(self, rel: Tensor) -> Tensor:
        return rel


class TransE(_Distance, kge.TransE, name="transe"):
    """PyG's TransE: -‖head + relation - tail‖, on normalised entities."""

    options = ("margin", "p_norm")

    def nodes(self, index: Tensor) -> Tensor:
        return F.normalize(self.node_emb(index), p=self.p_norm, dim=-1)

    def combine(self, node: Tensor, rel: Tensor) -> Tensor:
        return node + rel

    def reverse(self, rel: Tensor) -> Tensor:
        return -rel


class RotatE(_ComplexValued, _Distance, kge.RotatE, name="rotate"):
    """PyG's RotatE: margin - ‖head ∘ relation - tail‖, with relations as rotations."""

    options = ("margin",)

    def relations(self, index: Tensor) -> Tensor:
        angle = self.rel_emb(index)
        return torch.cat([angle.cos(), angle.sin()], dim=1)

    def _ceiling(self) -> float:
        return self.margin
