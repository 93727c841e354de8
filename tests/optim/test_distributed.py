import socket
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.optim.worker import gradients, noiseless_walker


def test_two_processes_share_weights_and_match_one_on_the_joined_batch(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "tests.optim.worker"]
    subprocess.run([*command, tmp_path], cwd=Path(__file__).parents[2], check=True, timeout=300)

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
