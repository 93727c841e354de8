import os

from tests.test_project import ROOT, python


def test_every_job_keeps_its_tensors_on_one_device():
    lines = python("-m", "tests.devices.jobs", cwd=ROOT).splitlines()
    assert len(lines) > 40 and all(line.startswith("ok") for line in lines)


def test_the_hosts_waits_can_be_counted():
    printed = python("-m", "tests.devices.jobs", "--waits", cwd=ROOT)
    assert "guided, training step of 64 queries" in printed and "torch_mhr." in printed


def test_a_reasoner_is_on_the_device_that_the_tests_name(family):
    assert family.embeddings().device.type == os.environ["TORCH_MHR_TEST_DEVICE"]
