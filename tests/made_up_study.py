"""A sweep's folder whose runs follow given formulas."""

from pathlib import Path

from budgetlm import load_run
from budgetlm.io.files import write_stored
from budgetlm.model.counting import Params
from budgetlm.runs.schema import Calibration
from budgetlm.studies.outcomes import update_trial
from budgetlm.studies.sweep_plan import PLAN_FILE, SweepPlan

RESULT = load_run(Path(__file__).parent / "formats" / "stored" / "run-1").result


def write_study(folder, shapes, budgets, loss, score=None, seeds=3, tables=None):
    """`shapes` has (depth, width) by name. `loss` takes depth, parameters, tokens and the seed."""
    plan = SweepPlan(
        name="made-up",
        description="",
        members={name: (tables or {}).get(name, {}) for name in shapes},
        budgets=budgets,
        seeds=list(range(seeds)),
        evaluations=[],
        precision="auto",
        compile=None,
        device="cpu",
        machine="",
        tokens_wanted=1,
    )
    write_stored(folder / PLAN_FILE, plan)
    for trial in plan.trials():
        depth, width = shapes[trial.member]
        params, speed = 10 * depth * width**2, 1e6 / (20 + 5 * depth)
        tokens = trial.budget.tokens or round(speed * trial.budget.seconds)
        value = loss(depth, params, tokens, trial.seed)
        facts = {"val_loss": value, "unigram_loss": 99.0, "tokens": tokens, "tokens_per_s": speed}
        facts["params"] = Params(total=params, non_embedding=params, active=params)
        facts["calibration"] = Calibration(matmul_flops_per_s=1e9, latency_ms=1 + 2 * depth)
        update_trial(
            folder,
            trial,
            result=RESULT.model_copy(update=facts),
            shape={"depth": depth, "width": width, "ffn_width": width, "heads": 1, "head_dim": 8},
            objective=plan.members[trial.member].get("objective", {}).get("kind", "masked"),
            peak_memory_bytes=10**6 * (100 + 7 * depth),
            scores={"glue": {"stsb": score(value)}} if score else {},
        )
    return folder
