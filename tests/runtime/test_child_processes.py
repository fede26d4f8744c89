import os
import subprocess
import sys

import pytest

from budgetlm.runtime.processes import only_gpu, start_child, stop_child

CHILD = """
import os, sys, time
from budgetlm.runtime.processes import when_parent_lets_go
when_parent_lets_go(lambda: (print("let go", flush=True), os._exit(7)))
print(*sys.argv[1:], os.environ["WORD"], os.getsid(0) == os.getpid(), flush=True)
time.sleep(60)
"""
PARENT = """
import time
from budgetlm.runtime.processes import start_child
child = start_child("child", env={"WORD": "orphan"})
time.sleep(60)
"""


@pytest.fixture
def child_module(tmp_path, monkeypatch):
    (tmp_path / "child.py").write_text(CHILD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.slow
@pytest.mark.parametrize("own_session", [True, False])
def test_a_child_runs_until_it_is_stopped(child_module, own_session):
    options = {"env": {"WORD": "added"}, "stdout": subprocess.PIPE, "own_session": own_session}
    child = start_child("child", 1, "two", **options)
    assert child.stdout.readline() == f"1 two added {own_session}\n" and child.poll() is None
    stop_child(child)
    assert child.returncode == 7


@pytest.mark.slow
def test_a_child_notices_that_its_parent_was_killed(child_module):
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"orphan True\n"
        parent.kill()
        assert parent.stdout.read() == b"let go\n"


def test_a_childs_gpu_is_counted_among_the_visible_ones(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert only_gpu(1) == {"CUDA_VISIBLE_DEVICES": "1"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 5")
    assert only_gpu(1) == {"CUDA_VISIBLE_DEVICES": "5"}
