"""One optimiser for dense and sparse gradients together."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam

from torch_mhr.segments import offsets, pick

_BLOCK = 8192
_MOMENTS = {"adam": ("mean", "square"), "adagrad": ("square",)}


class MixedOptimizer(torch.optim.Optimizer):
    """Adam or Adagrad. A sparse gradient updates only its own rows, as in `SparseAdam`."""

    def __init__(
        self, params: Iterable[Tensor], lr: float, rule: Literal["adam", "adagrad"] = "adam"
    ) -> None:
        super().__init__(params, {"lr": lr, "rule": rule})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    self._update(param, param.grad, group["rule"], group["lr"])
        return loss

    def _update(self, param: Tensor, grad: Tensor, rule: str, lr: float) -> None:
        state = self.state[param]
        if not state:
            state.update({name: torch.zeros_like(param) for name in _MOMENTS[rule]})
            state["step"] = torch.zeros(())
        step = state["step"] = state["step"].to(param.device)
        tables = [param, *(state[name] for name in _MOMENTS[rule])]
        if not grad.is_sparse:
            _apply(rule, tables, grad.contiguous(), step, lr)
            return
        # Summing and updating a block of rows at a time keeps them in the cache.
        index, order = grad._indices()[0].sort(stable=True)
        index, count = index.unique_consecutive(return_counts=True)
        counts = count.split(_BLOCK)
        sources = order.split(torch.stack([part.sum() for part in counts]).tolist())
        for block, part, source in zip(index.split(_BLOCK), counts, sources, strict=True):
            total = F.embedding_bag(source, grad._values(), offsets(part)[:-1], mode="sum")
            rows = [pick(table, block) for table in tables]
            _apply(rule, rows, total, step.clone(), lr)
            for table, changed in zip(tables, rows, strict=True):
                table.index_copy_(0, block, changed)
        step += 1


def _apply(rule: str, tables: list[Tensor], grad: Tensor, step: Tensor, lr: float) -> None:
    param, *moments = ([table] for table in tables)
    shared: dict[str, Any] = {"lr": lr, "weight_decay": 0.0, "maximize": False}
    if rule == "adam":
        rates: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        adam(param, [grad], moments[0], moments[1], [], [step], fused=True, **rates, **shared)
    else:
        # Only the CPU has a fused Adagrad in every supported release of torch.
        fused = grad.device.type == "cpu"
        adagrad(param, [grad], moments[0], [step], fused=fused, lr_decay=0, eps=1e-10, **shared)
