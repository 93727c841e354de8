"""The policy network, eqs. 1 and 2, evaluated once for each distinct path prefix."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.graph.index import GraphIndex
from torch_mhr.segments import Segments, compact, locate, pick, sampled_dot, weighted_sum
from torch_mhr.settings import WalkerSettings


class Memory(NamedTuple):
    """The LSTM's state in each layer, [histories, width] each."""

    hidden: list[Tensor]
    cell: list[Tensor]


class Moves(NamedTuple):
    """Actions [rel ; table[col]] that extend the histories `parent`, which are sorted."""

    parent: Tensor
    rel: Tensor
    col: Tensor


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


def _gathered_sum(*parts: tuple[Tensor, Tensor]) -> Tensor:
    """Σ table[index] over (table, index) pairs, in one pass over the result."""
    starts = [sum(len(table) for table, _ in parts[:n]) for n in range(len(parts))]
    col = torch.stack([index + start for (_, index), start in zip(parts, starts, strict=True)], 1)
    segments = Segments.from_counts(torch.full_like(parts[0][1], len(parts)))
    table = torch.cat([table for table, _ in parts])
    return weighted_sum(table, segments, col.view(-1), table.new_ones(col.numel()))


class Policy(nn.Module):
    """The weights that map a path prefix to the vector which eq. 2 multiplies with each action.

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

    def every_entity(self, graph: GraphIndex) -> Tensor:
        return self.entities(graph, torch.arange(graph.num_nodes, device=graph.ptr.device))


class Unrolled:
    """The policy for one batch of queries, its weights cut once into the blocks that steps use.

    Every product is taken once for each distinct history, relation and entity.
    """

    def __init__(self, policy: Policy, rel: Tensor) -> None:
        self.policy, self.width = policy, policy.settings.hidden_channels
        layers: Any = policy.lstm.all_weights
        self.layers = [
            (w_in, w_hidden, b_in + b_hidden) for w_in, w_hidden, b_in, b_hidden in layers
        ]
        self.lstm_rel, self.lstm_entity = self.layers[0][0].chunk(2, dim=1)
        self.from_history, self.from_entity, from_rel = policy.lin1.weight.chunk(3, dim=1)
        self.rate = policy.settings.dropout * policy.training
        self.question = F.linear(self._drop(policy.rel_emb(rel)), from_rel, policy.lin1.bias)
        sizes = [self.width, self.width, len(policy.lin2.bias) - 2 * self.width]
        # Dropout's rescaling of the hidden layer is cheaper on the weights that read it.
        weight = policy.lin2.weight / (1 - self.rate)
        parts = zip(weight.split(sizes), policy.lin2.bias.split(sizes), strict=True)
        self.to_rel, self.to_entity, self.to_extra = parts

    def _kept(self, x: Tensor) -> Tensor:
        """Ones and zeros like `x`. Random numbers are slow, so each one gives four."""
        words = x.new_empty(x.numel() // 4 + 1, dtype=torch.long).random_(-(2**63), None)
        noise = words.view(torch.int16)[: x.numel()].view_as(x).to(x)
        return noise.ge_(2**16 * (self.rate - 0.5))

    def _drop(self, x: Tensor) -> Tensor:
        return x * self._kept(x).div_(1 - self.rate) if self.rate else x

    def step(
        self,
        memory: Memory | None,
        moves: Moves,
        table: Tensor,
        query: Tensor,
        history: Tensor | None,
    ) -> tuple[Memory, Tensor]:
        """Makes `moves` from the histories in `memory`, for prefixes that ask `query`.

        Prefix i made the move `history[i]`, or move i if that is None. Returns the moves' memory,
        and the feed-forward network's hidden layer, [prefixes, 2 width].
        """
        parents, sibling = moves.parent.unique_consecutive(return_inverse=True)
        rels, rel = compact(moves.rel, self.policy.start + 1)
        used, col = compact(moves.col, len(table))
        entity = self._drop(pick(table, used))
        after = Memory([], [])
        for layer, (w_input, w_hidden, bias) in enumerate(self.layers):
            if memory is None:
                carried = bias.expand(len(parents), -1)
                cell = bias.new_zeros(len(sibling), self.width)
            else:
                carried = F.linear(pick(memory.hidden[layer], parents), w_hidden, bias)
                cell = pick(memory.cell[layer], moves.parent)
            if layer == 0:
                gates = _gathered_sum(
                    (carried, sibling),
                    (F.linear(self._drop(self.policy.rel_emb(rels)), self.lstm_rel), rel),
                    (F.linear(entity, self.lstm_entity), col),
                )
            else:
                gates = pick(carried, sibling).addmm_(after.hidden[-1], w_input.t())
            hidden, cell = _Cell.apply(gates, cell)
            after.hidden.append(hidden)
            after.cell.append(cell)
        if history is not None:
            hidden, col = pick(hidden, history), pick(col, history)
        x = _gathered_sum((F.linear(entity, self.from_entity), col), (self.question, query))
        x.addmm_(hidden, self.from_history.t())
        if self.rate:  # the ReLU passes no gradient to a zero, so autograd need not see this
            x.detach().mul_(self._kept(x))
        return after, x.relu_()

    def match(
        self,
        x: Tensor,
        layer: tuple[Tensor, Tensor],
        table: Tensor,
        segments: Segments,
        col: Tensor,
    ) -> Tensor:
        """layer(x)[row] · table[col]: one of the two terms of eq. 2's logits."""
        if len(table) >= min(self.width, len(x)):
            return sampled_dot(F.linear(x, *layer), table, segments, col)
        # A short table is cheaper to pass through the layer than the prefixes are.
        logits = F.linear(x, table @ layer[0], table @ layer[1])
        return pick(logits.view(-1), torch.add(col, segments.row, alpha=len(table)))
