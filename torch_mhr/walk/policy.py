"""The policy network, eqs. 1 and 2, evaluated once for each distinct path prefix."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.data.index import GraphIndex
from torch_mhr.segments import Segments, compact, locate, pick, weighted_sum
from torch_mhr.settings import WalkerSettings


class Memory(NamedTuple):
    """The LSTM's state in each layer, [prefixes, width] each."""

    hidden: list[Tensor]
    cell: list[Tensor]


class _Cell(torch.autograd.Function):
    """The pointwise half of an LSTM step. Working in place halves its memory traffic."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        gates = gates.detach()  # the caller's scratch: nothing else reads it
        i, f, g, o = gates.chunk(4, dim=1)
        g.mul_(2)
        gates.sigmoid_()
        g.mul_(2).sub_(1)  # tanh x = 2 σ(2x) - 1
        cell = (f * before).addcmul_(i, g)
        squashed = (2 * cell).sigmoid_().mul_(2).sub_(1)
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
        total = tanh(grad * o, squashed)
        if grad_cell is not None:
            total += grad_cell
        sigmoid(total * g, i, grad_input=out_i)
        sigmoid(total * before, f, grad_input=out_f)
        tanh(total * i, g, grad_input=out_g)
        sigmoid(grad * squashed, o, grad_input=out_o)
        return out, total.mul_(f)


def _gathered_sum(*parts: tuple[Tensor, Tensor]) -> Tensor:
    """Σ table[index] over (table, index) pairs, in one pass over the result."""
    starts = [sum(len(table) for table, _ in parts[:n]) for n in range(len(parts))]
    col = torch.stack([index + start for (_, index), start in zip(parts, starts, strict=True)], 1)
    segments = Segments.from_counts(torch.full_like(parts[0][1], len(parts)))
    table = torch.cat([table for table, _ in parts])
    return weighted_sum(table, segments, col.view(-1), table.new_ones(col.numel()))


class Policy(nn.Module):
    """Maps a path prefix to the vector that eq. 2 multiplies with each action's embedding.

    That vector is [relation part ; entity part]. With `structure`, three numbers follow: the
    weights of an edge's log fan-out, of returning to the head and of stepping straight back.
    """

    def __init__(self, num_nodes: int, num_relations: int, settings: WalkerSettings) -> None:
        super().__init__()
        self.settings = settings
        width = settings.hidden_channels
        self.start = 2 * num_relations + 2  # after the relations, STOP and NO_ANSWER
        self.rel_emb = nn.Embedding(self.start + 1, width)
        self.node_emb = (
            nn.Embedding(num_nodes + settings.no_answer, width, sparse=settings.sparse)
            if settings.entity_embeddings
            else None
        )
        # One row for each relation that an entity may have, and one for its degree.
        self.profile_emb = nn.Embedding(self.start - 1, width) if settings.structure else None
        self.lstm = nn.LSTM(2 * width, width, settings.num_layers)
        self.lin1 = nn.Linear(3 * width, 2 * width)  # reads [history ; entity ; query relation]
        self.lin2 = nn.Linear(2 * width, 2 * width + 3 * settings.structure)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for param in self.parameters():
            if param.dim() > 1:
                nn.init.xavier_uniform_(param)
            else:
                param.zero_()
        if self.profile_emb is not None:
            nn.init.normal_(self.rel_emb.weight, std=0.5)
            nn.init.normal_(self.profile_emb.weight, std=0.25)
            self.lin2.bias[-3:] = -1.0

    def _drop(self, x: Tensor) -> Tensor:
        rate = self.settings.dropout
        if not self.training or rate == 0:
            return x
        return x * torch.rand_like(x).ge_(rate).div_(1 - rate)  # a third of F.dropout's time

    def entities(self, graph: GraphIndex, node: Tensor, without: Tensor | None = None) -> Tensor:
        """Entity vectors, [n, width].

        `without` holds sorted keys, position · 2R + relation, of edges to leave out of the
        profiles. A profile that still counted a hidden edge would give the answer away.
        """
        if self.profile_emb is None:
            if self.node_emb is None:
                return self.rel_emb.weight.new_zeros(len(node), self.settings.hidden_channels)
            return self.node_emb(node)
        segments, rel, count = graph.profile(node)
        if without is not None:
            count = count - locate(without, segments.row * graph.stop + rel)[1].long()
        table, count = self.profile_emb.weight, count.to(self.profile_emb.weight.dtype)
        weight = count.log1p()
        weight /= segments.spread(segments.sum(weight.square()).add_(1).sqrt_())
        vector = weighted_sum(table, segments, rel, weight)
        vector = torch.addr(vector, segments.sum(count).log1p() / 4, table[-1])
        return vector if self.node_emb is None else vector + self.node_emb(node)

    def question(self, rel: Tensor) -> Tensor:
        """The query relation's share of the first feed-forward layer, [queries, 2 width]."""
        weight = self.lin1.weight[:, 2 * self.settings.hidden_channels :]
        return F.linear(self._drop(self.rel_emb(rel)), weight, self.lin1.bias)

    def step(
        self,
        memory: Memory | None,
        parent: Tensor,
        rel: Tensor,
        entities: tuple[Tensor, Tensor],
        question: tuple[Tensor, Tensor],
    ) -> tuple[Memory, Tensor]:
        """Extends the prefixes `parent` of `memory` by one action each.

        `entities` and `question` are (table, index) pairs. Every product is taken once for each
        distinct parent, relation and entity, and then gathered.
        """
        width = self.settings.hidden_channels
        parents, parent = parent.unique_consecutive(return_inverse=True)
        rels, rel = compact(rel, self.start + 1)
        used, entity = compact(entities[1], len(entities[0]))
        entity_vec = self._drop(pick(entities[0], used))
        after = Memory([], [])
        for layer, (w_input, w_hidden, b_input, b_hidden) in enumerate(self._lstm_weights()):
            if memory is None:
                carried = (b_input + b_hidden).expand(len(parents), -1)
                cell = carried.new_zeros(len(parent), width)
            else:
                carried = F.linear(
                    pick(memory.hidden[layer], parents), w_hidden, b_input + b_hidden
                )
                cell = pick(memory.cell[layer], pick(parents, parent))
            if layer == 0:
                w_rel, w_entity = w_input.chunk(2, dim=1)
                gates = _gathered_sum(
                    (carried, parent),
                    (F.linear(self._drop(self.rel_emb(rels)), w_rel), rel),
                    (F.linear(entity_vec, w_entity), entity),
                )
            else:
                gates = pick(carried, parent).addmm_(after.hidden[-1], w_input.t())
            hidden, cell = _Cell.apply(gates, cell)
            after.hidden.append(hidden)
            after.cell.append(cell)
        w_history, w_entity, _ = self.lin1.weight.chunk(3, dim=1)
        x = _gathered_sum((F.linear(entity_vec, w_entity), entity), question)
        x = torch.addmm(x, after.hidden[-1], w_history.t()).relu_()
        return after, self.lin2(self._drop(x))

    def _lstm_weights(self) -> list[list[Tensor]]:
        weights: Any = self.lstm.all_weights
        return weights
