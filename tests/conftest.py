"""What all tests share. TORCH_MHR_TEST_DEVICE names their device: cpu, the default, or cuda."""

import os
from pathlib import Path

# Reasoners, commands and examples take any GPU that they can see. Hiding it before torch starts
# decides for all of them, and for the processes that tests start.
if os.environ.setdefault("TORCH_MHR_TEST_DEVICE", "cpu") == "cpu":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

import pytest
import torch
from hypothesis import settings

from tests.graphs import QUICK, family_splits, library
from torch_mhr import Reasoner, load_kg

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
DEVICE = os.environ["TORCH_MHR_TEST_DEVICE"]


def pytest_configure():
    default = "cuda" if torch.cuda.is_available() else "cpu"
    if default != DEVICE:
        raise pytest.UsageError(f"TORCH_MHR_TEST_DEVICE is {DEVICE}, but tests would use {default}")


def pytest_report_header():
    return f"device: {DEVICE}, torch {torch.__version__}"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def benchmark_graphs():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the benchmark graphs are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def family_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("family") / "run"
    names = {"person70": "Ada Lovelace", "person71": "Twin", "person72": "Twin"}
    Reasoner.fit(load_kg(**family_splits(), names=names), out=folder, lr=0.02, **QUICK)
    return folder


@pytest.fixture(scope="session")
def family(family_run):
    return Reasoner.load(family_run)


@pytest.fixture(scope="session")
def library_run(tmp_path_factory):
    """Books b0 to b19 are in the node table alone."""
    folder, (facts, nodes) = tmp_path_factory.mktemp("library") / "run", library()
    facts = facts[~facts["head"].isin(nodes["id"][:20])]
    Reasoner.fit(facts, nodes=nodes, out=folder, lr=0.02, **QUICK)
    return folder
