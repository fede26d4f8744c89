import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import budgetlm
from budgetlm import UserError
from budgetlm.runtime.hardware import Hardware, choose_hardware
from budgetlm.studies import executors, scheduler, worker
from budgetlm.studies.sweep_plan import read_plan
from evaluation import toy
from tiny import STEP_TOKENS
from tiny_training import weights


@pytest.mark.slow
def test_a_study_is_interleaved_evaluated_reported_and_can_grow(study, started, command, tmp_path):
    scoring = '[evaluation]\nprotocol = "quick"\ntasks = "stsb"\nseeds = 1\nepochs = 1\n'
    tables, out = "[family]\ndepths = [1, 2, 3]\n" + scoring, tmp_path / "out"
    flags = "--out", out, "--device", "cpu", "--eval-data", toy.write_glue(tmp_path / "glue")
    code, _, err = command("sweep", study(tables, seeds=2), *flags, "--dry-run")
    assert code == 0 and "6 runs" in err and "in total" in err and not out.exists()

    code, text, _ = command("sweep", study(tables, seeds=2), *flags, "--json")
    rows = json.loads(text)["rows"]
    assert code == 0 and [(row["depth"], row["seeds"]) for row in rows] == [(1, 2), (2, 2), (3, 2)]
    assert [phase for phase, _ in started] == ["train"] * 6 + ["evaluate"] * 6
    assert [trial.seed for _, trial in started[:6]] == [0, 0, 0, 1, 1, 1]
    assert [trial.member for _, trial in started[:3]] != [trial.member for _, trial in started[3:6]]
    own = [trial.run(out) for _, trial in started[:6] if trial.member == "depth=1"]
    losses = [budgetlm.load_run(run).result.val_loss for run in own]
    assert rows[0]["mean"] == pytest.approx(sum(losses) / 2) and "stsb" in rows[0]["measures"]
    assert json.loads(command("report", out, "--json")[1])["rows"] == rows

    started.clear()
    assert command("sweep", study(tables, seeds=3), *flags)[0] == 0
    assert {trial.seed for _, trial in started} == {2}
    code, _, err = command("sweep", study(tables, seeds=3, steps=11), *flags)
    assert code == 2 and "other budgets" in err


@pytest.mark.slow
def test_some_recipes_run_once_and_are_set_against_published_losses(
    study, started, command, tmp_path
):
    names = ["default", "portable", "vanilla", "variants/switch"]
    path, out = (
        study(
            "[published]\n" + "".join(f'"{n}" = {i + 1}\n' for i, n in enumerate(names)), seeds=2
        ),
        tmp_path / "out",
    )
    rest = path.read_text()
    path.write_text(f"once = {json.dumps(names[1:])}\n{rest}")
    code, text, _ = command("sweep", path, "--out", out, "--device", "cpu")
    found = budgetlm.summarise(out)
    assert code == 0 and [(row.recipe, row.seeds) for row in found.rows] == list(
        zip(names, [2, 1, 1, 1], strict=True)
    )
    order = sorted(row.mean for row in found.rows)
    squares = sum((order.index(row.mean) - place) ** 2 for place, row in enumerate(found.rows))
    [rank] = found.against_published.values()
    assert rank.rho == pytest.approx(1 - 6 * squares / (4 * 15)) and f"is {rank.rho:.2f}" in text
    page = budgetlm.report(out).read_text()
    assert "Against the published losses" in page and "Cost against depth" not in page

    path.write_text(f"recipes = {json.dumps(names[1:])}\nonce = {json.dumps(names[:1])}\n{rest}")
    code, _, err = command("sweep", path, "--out", out, "--device", "cpu")
    assert code == 2 and "other seeds" in err


@pytest.mark.slow
def test_the_function_and_the_command_share_a_default_folder(
    study, started, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    budgetlm.sweep(study().name, device="cpu", quiet=True)
    code, out, err = command("sweep", "study.toml", "--device", "cpu", "--quiet")
    assert (code, len(started)) == (0, 1) and "budgetlm report sweeps/study" in out
    assert "Training takes" not in err


def test_runs_side_by_side_on_a_cpu_share_its_threads(monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    monkeypatch.setattr(executors, "_Child", lambda command, env, log: env["OMP_NUM_THREADS"])
    cpu = choose_hardware("cpu")
    local = executors.Local(cpu, True, jobs=2)
    assert local.slots("train") == 2 and local.machine.endswith("2 thread(s) each")
    assert local.start(tmp_path, SimpleNamespace(id="job"), "train", 1, 1.0) == "2"
    with pytest.raises(UserError, match="Lower --jobs"):
        executors.Local(cpu, True, jobs=6)


@pytest.mark.slow
def test_a_diverged_run_is_recorded_and_a_failed_one_tried_again(
    study, started, tmp_path, monkeypatch
):
    path, train = study("[grid]\nlr = [0.01, 0.02, 1e30]", steps=60), worker.train

    def fragile(**options):
        if "lr-0-02" in str(options["out"]):
            raise UserError("No room.")
        return train(**options)

    monkeypatch.setattr(worker, "train", fragile)
    found = budgetlm.sweep(path, tmp_path / "out", device="cpu")
    assert [(row.seeds, row.diverged) for row in found.rows] == [(1, 0), (0, 1)]
    assert list(found.failed.values()) == ["No room."]
    assert "1 diverged" in budgetlm.report(tmp_path / "out").read_text()
    monkeypatch.setattr(worker, "train", train)
    assert not budgetlm.sweep(path, tmp_path / "out", device="cpu").failed
    assert [trial.member for _, trial in started[3:]] == ["lr=0.02"]


@pytest.mark.slow
def test_every_run_starts_with_an_empty_compile_cache(study, started, tmp_path, monkeypatch):
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    from budgetlm.model.compile import cache_state

    states, train = [], worker.train

    def compiling(**options):
        states.append(cache_state())
        (Path(cache_dir()) / "fxgraph" / "graph").mkdir(parents=True)
        states.append(cache_state())
        return train(**options)

    monkeypatch.setattr(worker, "train", compiling)
    budgetlm.sweep(study(seeds=2), tmp_path / "out", device="cpu")
    assert states == ["cold", "warm"] * 2


@pytest.mark.slow
def test_a_killed_sweep_saves_its_run_and_ends_as_an_unbroken_one(study, tiny_corpus, tmp_path):
    out, steps = tmp_path / "out", 300
    words = [sys.executable, "-m", "budgetlm", "sweep", study(steps=steps), "--out", out]
    sweep = subprocess.Popen([*words, "--device", "cpu"])
    while not any(" left " in log.read_text() for log in out.glob("logs/*")):
        assert sweep.poll() is None
        time.sleep(0.01)
    [child] = psutil.Process(sweep.pid).children()
    child.suspend()
    with pytest.raises(UserError, match="Another sweep"):
        budgetlm.sweep(study(steps=steps), out, device="cpu")
    os.kill(sweep.pid, signal.SIGKILL)
    sweep.wait()
    child.resume()
    while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
    run = read_plan(out).trials()[0].run(out)
    assert budgetlm.load_run(run).result.status == "interrupted"

    [row] = budgetlm.sweep(study(steps=steps), out, device="cpu").rows
    assert row.peak_memory_bytes > 10**8
    options = {"tokens": steps * STEP_TOKENS, "data": tiny_corpus, "device": "cpu"}
    budgetlm.train(recipe=run, out=tmp_path / "unbroken", **options)
    torch.testing.assert_close(weights(run), weights(tmp_path / "unbroken"), rtol=0, atol=0)


@pytest.mark.slow
def test_submitits_local_executor(study, tmp_path):
    found = budgetlm.sweep(study(), tmp_path / "out", device="cpu", cluster="local")
    assert [row.seeds for row in found.rows] == [1] and not found.failed
    with pytest.raises(UserError, match="slurm_partiton"):
        options = ["slurm_partiton=gpu"]
        budgetlm.sweep(
            study(), tmp_path / "b", device="cpu", cluster="local", cluster_options=options
        )


@pytest.mark.parametrize(
    ("squeue", "done"),
    [
        ("echo 7 main budgetlm R", False),
        ("true", True),
        ("echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1", True),
        ("echo 'Unable to contact slurm controller' >&2; exit 1", False),
    ],
)
def test_a_slurm_job_without_a_result_ends_when_it_leaves_the_queue(
    squeue, done, tmp_path, monkeypatch
):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(executors, "ASK_SLURM_EVERY_S", 0)
    job = SimpleNamespace(job_id="7", paths=SimpleNamespace(result_pickle=tmp_path / "none"))
    assert executors._OnSlurm(job).done() == done


@pytest.mark.slow
def test_each_gpu_gets_one_run_at_a_time(study, started, tmp_path, monkeypatch):
    budgetlm.sweep(study(), tmp_path / "first", device="cpu")
    plan = read_plan(tmp_path / "first").model_copy(update={"seeds": list(range(5))})
    monkeypatch.undo()
    names, busy, most = ["A100", "A100"], [], []

    def child(command, env, log):
        gpu, polls = env["CUDA_VISIBLE_DEVICES"], iter([False] * int(env["CUDA_VISIBLE_DEVICES"]))
        busy.append(gpu)
        most.append(sorted(busy))
        return SimpleNamespace(
            done=lambda: next(polls, True), stop=lambda: busy.remove(gpu), failure=lambda: "Faked."
        )

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda at: names[getattr(at, "index", at)])
    monkeypatch.setattr(executors, "_Child", child)
    monkeypatch.setattr(scheduler, "POLL_S", 0)
    hardware = Hardware(torch.device("cuda", 0), "bf16")
    seconds = {("default", plan.budgets[0]): 1}
    scheduler.work_through(tmp_path, plan, executors.Local(hardware, True), seconds, plan.trials())
    assert len(most) == 5 and {tuple(each) for each in most} == {("2",), ("2", "5")}
    names[1] = "T4"
    with pytest.raises(UserError, match="unlike"):
        executors.Local(hardware, True)
    assert executors.Local(hardware, True, timed=False).slots("train") == 2


def test_only_a_sweep_of_tokens_may_move_to_another_machine(study, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "PHASES", ())
    path, options = study(), {"device": "cpu", "quiet": True}
    budgetlm.sweep(path, tmp_path / "tokens", **options)
    path.write_text(path.read_text().replace("tokens = ", "seconds = "))
    budgetlm.sweep(path, tmp_path / "timed", **options)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 77)
    with pytest.raises(UserError, match="other device"):
        budgetlm.sweep(path, tmp_path / "timed", **options)
    budgetlm.sweep(study(), tmp_path / "tokens", **options)
    assert "77 thread" in read_plan(tmp_path / "tokens").machine


def test_a_sweep_of_the_release_carries_on_in_its_own_folders(started, tmp_path, monkeypatch):
    stored = shutil.copytree(Path(__file__).parents[1] / "formats" / "stored", tmp_path / "stored")
    monkeypatch.setattr(worker, "_train", lambda *arguments: None)
    before = budgetlm.summarise(stored / "sweep-1").rows
    (lost := stored / "sweep-1/outcomes/depth-2-b89b_1-280-tokens_seed1.json").unlink()
    found = budgetlm.sweep(stored / "study-1.toml", stored / "sweep-1", device="cpu", quiet=True)
    assert [trial.id for _, trial in started] == [lost.stem] and found.rows[0] == before[0]


@pytest.mark.slow
def test_a_damaged_outcome_is_rebuilt_from_its_run(study, started, command, tmp_path):
    scoring = '[evaluation]\nprotocol = "quick"\ntasks = "stsb"\nseeds = 1\nepochs = 1\n'
    path, out = study("[grid]\ndepth = [1, 2]\n" + scoring), tmp_path / "out"
    flags = "--out", out, "--device", "cpu", "--eval-data", toy.write_glue(tmp_path / "glue")
    assert command("sweep", path, *flags)[0] == 0
    first, second = sorted((out / "outcomes").iterdir())
    whole = json.loads(first.read_text())
    for file, words in (first, ["report", out]), (second, ["sweep", path, *flags]):
        file.write_text("{")
        code, _, err = command(*words)
        assert code == 0 and "Rebuilt it from its run" in err
    assert json.loads(first.read_text()) == whole | {"peak_memory_bytes": None}
    assert len(started) == 4
