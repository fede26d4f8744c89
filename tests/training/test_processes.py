"""The command as a real process: signals, kills, closed terminals and several ranks."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from torch.testing import assert_close

import budgetlm
from tiny import LOW_RATE, STEP_TOKENS, TINY, set_flags
from tiny_training import interrupted, train, weights

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

TOKENS = 200 * STEP_TOKENS
PATIENCE_S = 240

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unbroken(tiny_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(tiny_corpus, folder, LOW_RATE, tokens=TOKENS, precision="fp32")
    return folder


@pytest.fixture
def start(tiny_corpus, tmp_path):
    """Starts `budgetlm train` into `tmp_path / "run"`."""
    started = []

    def start(*flags, tokens=TOKENS, env=None, **streams):
        command = [sys.executable, "-m", "budgetlm", "train", "--json", "--tokens", str(tokens)]
        command += ["--data", tiny_corpus, "--out", tmp_path / "run", *set_flags(TINY | LOW_RATE)]
        command += ["--device", "cpu", "--precision", "fp32", *flags]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        started.append(
            subprocess.Popen(command, text=True, env=os.environ | (env or {}), **streams)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def wait_for(folder, pattern, process):
    give_up = time.monotonic() + PATIENCE_S
    while not list(folder.glob(pattern)):
        assert process.poll() is None and time.monotonic() < give_up, process.communicate()
        time.sleep(0.001)


def finish(process):
    out, err = process.communicate(timeout=PATIENCE_S)
    assert "Traceback" not in err and "Warning" not in err, err
    return process.returncode, json.loads(out) if out else None


OFTEN = ("--checkpoint-seconds", "0.01")


def test_sigterm_saves_and_exits_non_zero(start, tmp_path, unbroken):
    process = start(*OFTEN)
    wait_for(tmp_path, "run/checkpoints/*.ckpt", process)
    process.terminate()
    status, result = finish(process)
    assert (status, result["status"]) == (128 + signal.SIGTERM, "interrupted")
    assert max(tmp_path.glob("run/checkpoints/*")).name == f"step-{result['steps']:08d}.ckpt"
    budgetlm.resume(tmp_path / "run")
    assert_close(weights(tmp_path / "run"), weights(unbroken), rtol=0, atol=0)


def test_a_kill_during_a_save_loses_nothing_else(start, tmp_path, unbroken):
    process = start(*OFTEN)
    wait_for(tmp_path, "run/checkpoints/*.ckpt", process)
    while True:
        wait_for(tmp_path, "run/checkpoints/.*.partial", process)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if list(tmp_path.glob("run/checkpoints/.*.partial")):
            break
        process.send_signal(signal.SIGCONT)
    with pytest.raises(budgetlm.UserError, match="Another process"):
        budgetlm.resume(tmp_path / "run")
    process.kill()
    process.wait()
    budgetlm.resume(tmp_path / "run")
    assert_close(weights(tmp_path / "run"), weights(unbroken), rtol=0, atol=0)
    assert not list(tmp_path.rglob("*.partial"))


def test_a_run_outlives_its_terminal_and_a_suspension(start, tmp_path, unbroken):
    import pty

    outside, inside = pty.openpty()
    process = start(*OFTEN, stdout=inside, stderr=inside, env={"TERM": "xterm"})
    os.close(inside)
    shown = b""
    while b"tokens/s" not in shown:
        shown += os.read(outside, 1024)
    os.close(outside)
    for number in (signal.SIGHUP, signal.SIGSTOP):
        process.send_signal(number)
    time.sleep(3)
    process.send_signal(signal.SIGCONT)
    assert process.wait(PATIENCE_S) == 0
    assert shown.index(b"Budget") < shown.index(b"\x1b[") and b" left" in shown
    assert budgetlm.load_run(tmp_path / "run").result.free_s["paused"] > 2
    assert_close(weights(tmp_path / "run"), weights(unbroken), rtol=0, atol=0)


def test_jobs_add_up_to_one_budget_even_into_a_broken_pipe(start, tmp_path, unbroken):
    process = start("--job-hours", "1e-6")
    process.stdout.close()
    process.stderr.close()
    assert process.wait(PATIENCE_S) == 0
    assert budgetlm.load_run(tmp_path / "run").result.steps == 1
    assert budgetlm.resume(tmp_path / "run", job_seconds=1e-3).steps == 2
    assert budgetlm.resume(tmp_path / "run", job_seconds=1e6).tokens == TOKENS
    assert_close(weights(tmp_path / "run"), weights(unbroken), rtol=0, atol=0)


def test_two_processes_learn_what_one_does(tiny_corpus, tmp_path):
    changes = {"batch.ramp": 0.5, "batch.start": 1}  # at first one rank has no row
    one = train(tiny_corpus, tmp_path / "one", changes, precision="fp32")
    two = train(tiny_corpus, tmp_path / "two", changes, precision="fp32", devices=2)
    assert (two.devices, two.steps, two.tokens) == (2, one.steps, one.tokens)
    assert two.val_loss == pytest.approx(one.val_loss, abs=1e-4)
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), rtol=0, atol=1e-3)


def test_signalling_one_rank_stops_all_and_one_device_carries_on(start, tmp_path, unbroken):
    process = start("--devices", "2", *OFTEN)
    wait_for(tmp_path, "run/checkpoints/*.ckpt", process)
    [worker] = psutil.Process(process.pid).children()
    worker.terminate()
    status, result = finish(process)
    assert (status, result["status"], result["devices"]) == (143, "interrupted", 2)
    assert not worker.is_running()
    resumed = budgetlm.resume(tmp_path / "run", devices=1)
    assert resumed.val_loss == pytest.approx(budgetlm.load_run(unbroken).result.val_loss, abs=1e-4)
    assert resumed.device_name.startswith("2 x ") and ", then 1 x " in resumed.device_name


def test_a_rank_that_dies_ends_the_run_with_a_message(start, tmp_path):
    process = start("--devices", "2", *OFTEN)
    wait_for(tmp_path, "run/checkpoints/*.ckpt", process)
    psutil.Process(process.pid).children()[0].kill()
    _, err = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 2 and "budgetlm resume" in err and "Traceback" not in err


def test_one_device_resumes_on_two(tiny_corpus, tmp_path):
    whole = train(tiny_corpus, tmp_path / "whole", precision="fp32")
    interrupted(tiny_corpus, tmp_path / "run", precision="fp32")
    resumed = budgetlm.resume(tmp_path / "run", devices=2)
    assert (resumed.devices, resumed.val_loss) == (2, pytest.approx(whole.val_loss, abs=1e-4))


@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_ranks_that_a_launcher_started_find_each_other(start, launcher):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}

    def variables(rank):
        if launcher == "torchrun":
            return {"RANK": rank, "LOCAL_RANK": "0", "WORLD_SIZE": "2"}
        counts = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
        return {"SLURM_PROCID": rank, "SLURM_LOCALID": "0"} | counts

    ranks = [start(tokens=10 * STEP_TOKENS, env=meeting | variables(rank)) for rank in "01"]
    (status, result), second = map(finish, ranks)
    assert (status, result["status"], result["devices"], second) == (0, "finished", 2, (0, None))
