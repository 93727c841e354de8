"""The policy: eqs. 1 and 2, over an encoder, a history and an action net."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from torch_mhr.errors import InputError
from torch_mhr.graph.checks import check_shape
from torch_mhr.graph.graph import Graph
from torch_mhr.nn.action_net import ActionNet, Cues
from torch_mhr.nn.encoder import EntityEncoder
from torch_mhr.nn.history import SharedLSTM
from torch_mhr.nn.rows import Joined, Rows, call, dropout_mask
from torch_mhr.segments import Segments, pick
from torch_mhr.settings import PolicySettings

PARTS = ("encoder", "history", "action_net")


class Moves(NamedTuple):
    """The last step of some path prefixes. Prefixes that took the same edges may share a move."""

    rel: Tensor  # [moves]
    entity: Rows  # [moves]: the vector of the entity that it led to
    state: Rows | None  # [moves]: the history's state before it
    of_prefix: Tensor | None  # [prefixes]: each one's move; None if each has its own


class Options(NamedTuple):
    """The actions that the prefixes can take next, one segment a prefix."""

    segments: Segments
    rel: Tensor
    entity: Rows
    cues: Cues | None


class Policy(nn.Module):
    """Gives each action of a path prefix its logit.

    Args:
        num_nodes: N.
        num_relations: R.
        settings: Among them the width, `hidden_channels`.
        encoder: `encoder(edge_index, edge_type)` gives entity vectors, [N, width].
        history: `history(input, state or None)` gives a state, as torch's cells do. The input is
            [n, 2 width]. The state, or the first of a tuple, is [n, width].
        action_net: `action_net(context, action, prefix)` gives logits, [actions]. `context`
            is [prefixes, 3 width], `action` is [actions, 2 width], and `prefix` is each action's
            row in `context`.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        settings: PolicySettings,
        encoder: nn.Module | None = None,
        history: nn.Module | None = None,
        action_net: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.width, self.dropout = settings.hidden_channels, settings.dropout
        self.structure = settings.structure
        self.start = 2 * num_relations + 2  # after the relations, STOP and NO_ANSWER
        self.rel_emb = nn.Embedding(self.start + 1, self.width)
        self._reset_relations()
        self.encoder = (
            EntityEncoder(num_nodes, num_relations, settings) if encoder is None else encoder
        )
        self.history = SharedLSTM(self.width, settings.num_layers) if history is None else history
        self.action_net = ActionNet(settings) if action_net is None else action_net

    def __setattr__(self, name: str, value: Any) -> None:
        if name in PARTS and not isinstance(value, nn.Module):
            raise InputError(f"{name} must be a torch.nn.Module, not {type(value).__name__}")
        if name == "history" and isinstance(value, nn.RNNBase):
            kind = type(value).__name__  # it would read the batch as one sequence
            raise InputError(f"history takes one step at a time: pass a {kind}Cell, not a {kind}")
        if (
            isinstance(value, nn.Module)
            and name not in (*PARTS, "rel_emb")
            and type(self) is Policy
        ):
            raise InputError(f"a Policy would never call {name!r}; its parts are {PARTS}")
        super().__setattr__(name, value)

    def forward(self, moves: Moves, question: Rows, options: Options) -> tuple[Tensor, Any]:
        """The logit of each of `options`, and the history's state after each of `moves`.

        Args:
            question: The relation that each prefix's query asks for.
        """
        relations = self.rel_emb(torch.arange(self.start + 1, device=moves.rel.device))
        relation = self._dropped(Rows(relations, moves.rel).compacted())
        entity = self._dropped(moves.entity.compacted())
        question = self._dropped(Rows(pick(relations, question.table), question.at))

        # Eq. 1: h_t = LSTM(h_(t-1), [r_t ; e_t])
        state = call(self.history, Joined((relation, entity)), moves.state)
        h = Rows(state if isinstance(state, Tensor) else state[0])
        check_shape("history", h.table, len(moves.rel), self.width)

        # Eq. 2: π = softmax(A_t · f([h_t ; e_t ; r_q])), where A_t stacks [relation ; entity]
        context = Joined((h.taken(moves.of_prefix), entity.taken(moves.of_prefix), question))
        actions = Joined((Rows(relations, options.rel), options.entity), options.cues)
        logit = call(self.action_net, context, actions, options.segments)
        check_shape("action_net", logit, len(options.rel))
        return logit, state

    def _dropped(self, rows: Rows) -> Rows:
        """Dropout, with one mask for each distinct row."""
        if not (self.training and self.dropout):
            return rows
        mask = dropout_mask(rows.table, self.dropout).div_(1 - self.dropout)
        return Rows(rows.table * mask, rows.at)

    def every_entity(self, graph: Graph) -> Tensor:
        """[graph.num_nodes, width]. An encoder of one's own is given no hidden edge."""
        if isinstance(self.encoder, EntityEncoder):
            return self.encoder(graph)
        table, size = self.encoder(*graph.to_pyg()), graph.given.num_nodes
        # A fit leaves out the entities that come after all those of its training split.
        check_shape(
            "encoder", table[:size] if isinstance(table, Tensor) else table, size, self.width
        )
        return nn.functional.pad(table[:size], (0, 0, 0, graph.num_nodes - size))

    def own_parts(self) -> dict[str, nn.Module]:
        """The parts that are not the default ones."""
        defaults = zip(PARTS, (EntityEncoder, SharedLSTM, ActionNet), strict=True)
        parts = ((name, getattr(self, name), default) for name, default in defaults)
        return {name: part for name, part, default in parts if type(part) is not default}

    def _reset_relations(self) -> None:
        if self.structure:
            nn.init.normal_(self.rel_emb.weight, std=0.5)
        else:
            nn.init.xavier_uniform_(self.rel_emb.weight)

    def reset_parameters(self) -> None:
        self._reset_relations()
        for name in PARTS:
            reset(getattr(self, name))
