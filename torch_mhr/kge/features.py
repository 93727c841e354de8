"""The feature scorer: it knows an entity by its features, so it can score a new one."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mhr.derived.derivation import Inputs
from torch_mhr.errors import InputError
from torch_mhr.kge.base import VectorModel
from torch_mhr.kge.pretraining import Pretraining
from torch_mhr.optim import MixedOptimizer
from torch_mhr.optim.distributed import sparse_gradients_work
from torch_mhr.segments import expand_rows, pick, spaced, weighted_sum, where
from torch_mhr.settings import ScorerSettings

_DROPOUT, _SHARPNESS = 0.1, 15.0
# Rare words would let it memorise entities. So their weights are flattened by this power, and
# Adagrad starts from a sum of squares: from zero, it moves a rare word as far as a common one.
_FLATTENING, _TOKEN_LR, _TOKEN_SQUARES = 0.6, 2.0, 0.01
_NARROW = 32  # a linear map of so few numbers could not tell regions apart


class FeatureModel(VectorModel):
    """score = ⟨f(head, relation), tail⟩, for a small network f and entity vectors of length one.

    An entity's vector adds up its tokens' embeddings and a map of each of its own vectors.
    `read` keeps the result in `node_emb`, so that scoring needs no features.

    Args:
        num_relations: 2R.
        blocks: The name and the width of each kind of vector.
    """

    reversible, inverse_relations, inductive = False, True, True

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        num_tokens: int,
        blocks: dict[str, int],
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels)
        self.num_tokens, self.blocks, width = num_tokens, blocks, hidden_channels
        self.rel_emb = nn.Embedding(num_relations, 4 * width)  # a gain, a shift, and a hidden bias
        self.token_emb = nn.Embedding(num_tokens + 1, width)
        self.maps = nn.ModuleList(
            nn.Sequential(nn.Linear(size, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
            if size <= _NARROW
            else nn.Linear(size, width)
            for size in blocks.values()
        )
        self.lin1, self.lin2 = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(_SHARPNESS)))
        self.inputs: Any = None  # while it trains
        with torch.no_grad():  # at first, the score is the two entities' cosine
            self.token_emb.weight.normal_(std=width**-0.5)
            self.rel_emb.weight.mul_(0.3)[:, : 2 * width] = 0
            self.lin2.weight.mul_(0.1)

    def arguments(self) -> dict[str, Any]:
        names = "num_nodes", "num_relations", "hidden_channels", "num_tokens", "blocks"
        return {name: getattr(self, name) for name in names}

    def attach(self, inputs: Inputs) -> None:
        """Until `read`, entities' vectors are computed from `inputs`."""
        device, (segments, token, weight) = self.log_sharpness.device, inputs.bags
        ptr, weight, blocks = segments.ptr, weight**_FLATTENING, []
        weight = weight / segments.spread(segments.sum(weight.square()).sqrt())
        for layer, (name, width) in zip(self.maps, self.blocks.items(), strict=True):
            rows, table = inputs.blocks.get(name, (ptr[:0], torch.zeros(0, width)))
            if table.size(1) != width:
                raise InputError(f"{name.strip()} has {table.size(1)} columns; the run had {width}")
            place = torch.full_like(ptr[1:], -1).index_copy_(0, rows, torch.arange(len(rows)))
            table = table if width <= _NARROW else F.normalize(table)
            blocks.append((layer, place.to(device), table.to(device)))
        self.inputs = ptr.to(device), token.to(device), weight.to(device), blocks

    @torch.no_grad()
    def read(self, inputs: Inputs) -> None:
        """Computes every entity's vector once."""
        self.eval().attach(inputs)
        self.num_nodes = len(inputs.bags.segments.ptr) - 1
        every = torch.arange(self.num_nodes, device=self.log_sharpness.device)
        table = torch.cat([self.nodes(part) for part in every.split(16384)])
        self.node_emb, self.inputs = nn.Embedding.from_pretrained(table), None

    def nodes(self, index: Tensor) -> Tensor:
        if self.inputs is None:
            return self.node_emb(index)
        ptr, token, weight, blocks = self.inputs
        segments, position = expand_rows(ptr, index)
        used, column = pick(token, position).unique(return_inverse=True)
        share = pick(weight, position) / (1 + bool(blocks))
        vector = weighted_sum(self.token_emb(used), segments, column, share)
        for layer, place, table in blocks:
            has = where((row := pick(place, index)) >= 0)
            own = pick(table, pick(row, has))
            if table.size(1) > _NARROW:
                own = F.dropout(own, _DROPOUT, self.training)
            vector = vector.index_add(0, has, layer(own))
        return F.normalize(vector)

    def combine(self, node: Tensor, rel: Tensor) -> Tensor:
        width = self.hidden_channels
        gain, shift, bias = rel.split([width, width, 2 * width], dim=1)
        turn = self.lin2((self.lin1(node * width**0.5) + bias).relu()) / width**0.5
        return (node * (1 + 3 * gain) + shift + turn) * self.log_sharpness.exp()

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        query = self.combine(self.nodes(head_index), self.relations(rel_type))
        return (query * self.nodes(tail_index)).sum(1)


class FeaturePretraining(Pretraining):
    """Trains a `FeatureModel` as any other scorer is trained."""

    def __init__(
        self, inputs: Inputs, num_tokens: int, triples: Tensor, val: Tensor, num_relations: int
    ) -> None:
        num_nodes = len(inputs.bags.segments.ptr) - 1
        width = 192 if 2000 < num_nodes <= 200_000 else 64
        settings = ScorerSettings(width, batch_size=512, num_negatives=512)
        super().__init__("features", triples, val, num_nodes, num_relations, settings)
        self.inputs, self.num_tokens = inputs, num_tokens

    def new_model(self, start: Any = None) -> VectorModel:
        if start is not None:
            model: Any = super().new_model(start)
        else:
            widths = {name: table.size(1) for name, (_, table) in self.inputs.blocks.items()}
            sizes = 1, 2 * self.sizes[1], self.settings.hidden_channels, self.num_tokens
            model = FeatureModel(*sizes, widths)
            for layer, (_, table) in zip(model.maps, self.inputs.blocks.values(), strict=True):
                if isinstance(layer, nn.Linear):
                    _keep_distances(layer, table)
            model.to(self.examples.device)
        model.num_nodes = self.sizes[0]
        model.node_emb = nn.Embedding.from_pretrained(model.lin2.weight.new_zeros(1, 1))
        model.token_emb.sparse = sparse_gradients_work(self.examples.device)
        model.attach(self.inputs)
        return model

    def optimizer(self, model: Any, scale: float) -> MixedOptimizer:
        tokens = model.token_emb.weight
        rest = [
            param for param in model.parameters() if param.requires_grad and param is not tokens
        ]
        groups: Any = [{"params": rest}, {"params": [tokens], "rule": "adagrad"}]
        groups[1]["lr"] = _TOKEN_LR * scale
        optimizer = MixedOptimizer(groups, self.settings.lr * scale)
        optimizer.state[tokens].update(
            square=torch.full_like(tokens, _TOKEN_SQUARES), step=torch.zeros(())
        )
        return optimizer


@torch.no_grad()
def _keep_distances(layer: nn.Linear, table: Tensor) -> None:
    """Starts `layer` as the projection on the main directions of `table`'s rows."""
    sample = F.normalize(pick(table, spaced(len(table), 4096, table.device)))
    directions = torch.svd_lowrank(sample, min(layer.out_features, *sample.shape))[2].t()
    layer.weight.mul_(0.1)[: len(directions)] = directions
    layer.bias.zero_()
