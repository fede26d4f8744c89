"""A program written against the release. It runs in a folder that holds the stored examples."""

import json
from pathlib import Path

import torch

import budgetlm
from budgetlm import leaderboard
from budgetlm.evaluation.task_metric import TaskMetric

words = ["red apple", "blue sky", "green grass", "white snow"]
texts = [f"The {words[n % 4]} is near the {words[n // 4 % 4]}. " * (1 + n % 7) for n in range(200)]
Path("text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
manifest = budgetlm.prepare("text.jsonl", "corpus", vocab_size=300, text_column="text")
assert manifest.vocab_size <= 300 and manifest.fingerprint

described = budgetlm.describe("recipe-1.toml", {"model.depth": 3}, tokens=1280, device="cpu")
assert described.recipe.model.depth == 3 and described.params.total > 0
assert budgetlm.plan(hours=1, gpu="rtx4090", recipe="recipe-1.toml").tokens > 0
assert len(budgetlm.match("vanilla", depths=[2, 4], overrides=["model.depth=2"]).members) == 2

# The same seed gives the loss that it gave in the release, under each objective.
options = {"tokens": 1280, "data": "corpus-1", "device": "cpu", "precision": "fp32", "quiet": True}
for kind, loss in [("masked", 3.84199), ("causal", 3.82498), ("replaced", 3.85077)]:
    changes = {"objective": {"kind": kind, "candidates": 16}}
    result = budgetlm.train(recipe="recipe-1.toml", overrides=changes, out=kind, seed=3, **options)
    assert result.status == "finished" and abs(result.val_loss - loss) < 1e-3, result.val_loss
assert budgetlm.resume("replaced") == result
assert budgetlm.train(init="masked", out="more", **options).continued_from

run = budgetlm.load_run("masked")
assert run.order.seed == 3 and run.recipe.name == "recipe-1" and len(run.metrics()) == 20
model, ids = run.load_model(), torch.tensor([run.tokenizer.encode("The red").ids])
real = torch.ones_like(ids, dtype=torch.bool)
assert model.encoder(ids, real=real).shape == (*ids.shape, 8)
assert model.logits(ids, at=torch.tensor([[1]]), real=real).shape[:2] == (1, 1)
assert budgetlm.status("masked").state == "finished" and budgetlm.report("masked").is_file()
assert len(budgetlm.fill("masked", "The [MASK].", top=2).predictions[0]) == 2
assert abs(budgetlm.loss("masked", "corpus-1", batch_size=4).loss - run.result.val_loss) < 1e-4

rows = [f"The {words[n % 2]} {n},{'ab'[n % 2]}" for n in range(60)]
Path("task.csv").write_text("\n".join(["text,label", *rows]))
scores = budgetlm.evaluate("masked", data="task.csv", save="task", seeds=1, epochs=1, device="cpu")
assert 0 <= scores.tasks["task"].score <= 100 and scores.average is not None
assert budgetlm.predict("task", ["The red apple"])[0].label in ("a", "b")
assert TaskMetric("mrpc").compute(predictions=[1, 0], references=[1, 0])["f1"] > 0
assert budgetlm.export("masked", "exported").remote_code

assert leaderboard.verify(board="board-1").problems == []
assert leaderboard.build("board-1").tables[0].rows[0].name == "recipe-1"
assert budgetlm.compare("masked", "run-1", measure="val_loss").verdict
assert len(budgetlm.summarise("sweep-1").rows) == 2
budgetlm.sweep("study-1.toml", "sweep", device="cpu", dry_run=True, quiet=True)

try:
    budgetlm.train(hours=0)
except budgetlm.UserError as error:
    assert "--hours" in str(error)
else:
    raise AssertionError("a budget of zero was accepted")
assert issubclass(budgetlm.Interrupted, KeyboardInterrupt)
