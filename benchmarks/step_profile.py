"""Where the time of a compiled step goes, at `budgetlm bench`'s shape on one CPU thread."""

import tempfile
from collections import Counter
from itertools import count
from pathlib import Path

import torch

from budgetlm.benchmarking import setting
from budgetlm.benchmarking.entries import Entry
from budgetlm.benchmarking.ours import bare_loop
from budgetlm.benchmarking.turns import WARM_UP_STEPS
from budgetlm.runtime.hardware import choose_hardware

STEPS = 3
KINDS = {
    "matrix products": ("aten::mm", "aten::addmm"),
    "fused kernels": ("## Call CompiledFxGraph",),
    "attention": ("aten::_scaled_dot_product",),
}


def show(profile: torch.profiler.profile) -> None:
    times = Counter()
    for event in profile.key_averages():
        kind = next((kind for kind, names in KINDS.items() if event.key.startswith(names)), "other")
        times[kind] += event.self_cpu_time_total
    for kind, microseconds in times.most_common():
        print(f"{microseconds / STEPS / 1000:6.0f} ms {microseconds / times.total():4.0%}  {kind}")


def main() -> None:
    torch.set_num_threads(1)
    hardware = choose_hardware("cpu", "fp32")
    recipe = setting.steady_recipe("default", None, hardware)
    recipe = setting.with_adamw(setting.with_whole_softmax(recipe))
    profile, steps = torch.profiler.profile(), count()

    def pace() -> None:
        if (done := next(steps)) == WARM_UP_STEPS:
            profile.start()
        elif done == WARM_UP_STEPS + STEPS:
            profile.stop()
            show(profile)
            raise SystemExit

    with tempfile.TemporaryDirectory() as work:
        corpus = setting.made_up_corpus(Path(work), recipe.model.vocab_size).folder
        place = {"corpus": corpus, "device": "cpu", "precision": "fp32", "threads": 1}
        entry = Entry(loop="bare", recipe=recipe, compiled=True, **place)
        bare_loop(entry, hardware, Path(work), pace)


if __name__ == "__main__":
    main()
