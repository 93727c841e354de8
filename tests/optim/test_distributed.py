import torch
from safetensors.torch import load_file

from tests.optim.worker import gradients, noiseless_walker
from tests.test_project import ROOT, torchrun


def test_two_processes_share_weights_and_match_one_on_the_joined_batch(tmp_path):
    torchrun("-m", "tests.optim.worker", tmp_path, cwd=ROOT)
    walker = noiseless_walker()
    walker.loss(*walker.triples[:, :16]).backward()
    for rank in range(2):
        shared = load_file(tmp_path / f"gradient{rank}")
        torch.testing.assert_close(shared, gradients(walker), atol=1e-6, rtol=1e-4)
    for method in ("guided", "rl-mhr"):
        first, *others = (
            load_file(tmp_path / f"{method}{rank}" / "weights.safetensors") for rank in ("", 0, 1)
        )
        for other in others:
            torch.testing.assert_close(first, other, atol=0, rtol=0)
