"""Eq. 1's default: a stack of LSTM cells that takes each product once for each distinct row."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.nn.rows import Joined, Rows, gathered_sum
from torch_mhr.segments import pick


class _Cell(torch.autograd.Function):
    """The pointwise half of an LSTM step. Working in place halves its memory traffic."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        gates = gates.detach()  # the caller's scratch: nothing else reads it
        i, f, g, o = gates.chunk(4, dim=1)
        g.mul_(2)
        gates.sigmoid_()
        minus_one = gates.new_full((), -1)
        torch.add(minus_one, g, alpha=2, out=g)  # tanh x = 2 σ(2x) - 1, at a third of the time
        cell = (f * before).addcmul_(i, g)
        squashed = (cell + cell).sigmoid_()
        torch.add(minus_one, squashed, alpha=2, out=squashed)
        ctx.save_for_backward(gates, before, squashed)
        ctx.set_materialize_grads(False)
        return o * squashed, cell

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_cell: Tensor | None) -> tuple[Tensor, Tensor]:
        gates, before, squashed = ctx.saved_tensors
        i, f, g, o = gates.chunk(4, dim=1)
        out = torch.empty_like(gates)
        out_i, out_f, out_g, out_o = out.chunk(4, dim=1)
        sigmoid, tanh = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
        total = grad * o
        tanh(total, squashed, grad_input=total)
        if grad_cell is not None:
            total += grad_cell
        scratch = total * g
        sigmoid(scratch, i, grad_input=out_i)
        sigmoid(torch.mul(total, before, out=scratch), f, grad_input=out_f)
        tanh(torch.mul(total, i, out=scratch), g, grad_input=out_g)
        sigmoid(torch.mul(grad, squashed, out=scratch), o, grad_input=out_o)
        return out, total.mul_(f)


class SharedLSTM(nn.Module):
    """Computes what `num_layers` stacked `torch.nn.LSTMCell`s do, from [relation ; entity].

    Its state is a tuple of each layer's hidden and cell state, from the top layer down.
    """

    takes_rows = True

    def __init__(self, width: int, num_layers: int) -> None:
        super().__init__()
        self.width, self.num_layers = width, num_layers
        for layer in range(num_layers):
            inputs = width if layer else 2 * width
            shapes = {"weight_ih": (inputs,), "weight_hh": (width,), "bias": ()}
            for name, shape in shapes.items():
                setattr(self, f"{name}_l{layer}", nn.Parameter(torch.empty(4 * width, *shape)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for param in self.parameters():
            (nn.init.xavier_uniform_ if param.dim() > 1 else nn.init.zeros_)(param)

    def forward(self, move: Joined, state: Rows | None) -> tuple[Tensor, ...]:
        """Makes each move from the state before it. Moves are sorted by that state."""
        relation, entity = move.parts
        parent: Any = torch.zeros_like(relation.at) if state is None else state.at  # type: ignore[arg-type]
        parents, sibling = parent.unique_consecutive(return_inverse=True)
        after: tuple[Tensor, ...] = ()
        for layer in range(self.num_layers):
            weight, bias = getattr(self, f"weight_ih_l{layer}"), getattr(self, f"bias_l{layer}")
            if state is None:
                carried, cell = bias[None], bias.new_zeros(len(parent), self.width)
            else:
                hidden, cell = (
                    state.table[-2 * layer - 2],
                    pick(state.table[-2 * layer - 1], parent),
                )
                carried = F.linear(
                    pick(hidden, parents), getattr(self, f"weight_hh_l{layer}"), bias
                )
            if layer == 0:
                of_relation, of_entity = weight.chunk(2, dim=1)
                gates = gathered_sum(
                    (carried, sibling),
                    (F.linear(relation.table, of_relation), relation.at),
                    (F.linear(entity.table, of_entity), entity.at),
                )
            else:  # autocast passes over operations in place
                gates = pick(carried.to(after[0]), sibling).addmm_(
                    after[0], weight.t().to(after[0])
                )
            after = (*_Cell.apply(gates, cell.to(gates)), *after)
        return after
