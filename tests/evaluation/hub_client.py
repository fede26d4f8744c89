"""What the process that is pointed at a stand-in Hub runs. It stays clear of slow imports."""

from dataclasses import replace

from budgetlm.evaluation.tasks.data import load_task
from budgetlm.evaluation.tasks.suites import SUITES, Home


def downloaded_fingerprints(suite_name, source, task_name):
    """`source` replaces the address of a task that is not on the Hub."""
    suite = SUITES[suite_name]
    (task,) = suite.select([task_name])
    data = load_task(suite, replace(task, home=Home("", source)) if source else task, None)
    return [data.fingerprint(split) for split in data.scored]
