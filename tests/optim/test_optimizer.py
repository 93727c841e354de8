import copy

import pytest
import torch

from torch_mhr.optim import MixedOptimizer


@pytest.mark.parametrize(
    ("rule", "sparse", "reference"),
    [
        ("adam", False, torch.optim.Adam),
        ("adam", True, torch.optim.SparseAdam),
        ("adagrad", False, torch.optim.Adagrad),
        ("adagrad", True, torch.optim.Adagrad),
    ],
)
def test_steps_match_torchs_optimisers(rule, sparse, reference, monkeypatch):
    monkeypatch.setattr("torch_mhr.optim.optimizer._BLOCK", 3)
    ours = torch.nn.Embedding(20, 4, sparse=sparse)
    theirs = copy.deepcopy(ours)
    optimizers = MixedOptimizer(ours.parameters(), 0.1, rule), reference(theirs.parameters(), 0.1)
    for index in torch.randint(20, (6, 8)):
        for table, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            (table(index) - 5).square().sum().backward()
            optimizer.step()
    assert torch.allclose(ours.weight, theirs.weight, atol=1e-5)
