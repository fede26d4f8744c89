"""The table of suites and their tasks: where the rows are, how to read them and what to score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from budgetlm.errors import UserError, suggest
from budgetlm.evaluation.tasks import cogs, examples
from budgetlm.evaluation.tasks.examples import Reader, columns
from budgetlm.evaluation.tasks.holdout import MOST_HELD_OUT

if TYPE_CHECKING:
    from budgetlm.evaluation.kinds.base import TaskKind

HELD_OUT = "held_out"
"""The name of a scored split that is cut from the training split."""


@dataclass(frozen=True)
class Split:
    """A split of a task that is scored, or answered for a test submission."""

    name: str
    rows: int | None
    """The official number of rows."""
    key: str = ""
    """The name that its result goes under, if not the task's. For a test split, its file's stem."""
    averaged: bool = True


@dataclass(frozen=True)
class Original:
    """A task's tab-separated files, as its authors hand them out."""

    folder: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Column names, from the file's to the Hub's."""
    header: tuple[str, ...] = ()
    """The columns of labelled files that have no header line."""


@dataclass(frozen=True)
class Home:
    """Where a data set is published."""

    folder: str
    """What a local copy of it is called."""
    address: str
    """A Hub repository, or a URL with `{split}` in it where the authors keep none."""
    revision: str | None = None
    """The commit of a Hub repository."""
    nested: bool = False
    """Whether a task's files are spread over subfolders, as BLiMP has one for each paradigm."""

    @property
    def is_treebank(self) -> bool:
        """Whether the authors' files are in CoNLL-U."""
        return self.address.endswith(".conllu")


@dataclass(frozen=True)
class Task:
    """A task: how to read its rows, which splits to score, and by which metrics."""

    name: str
    read: Reader
    classes: tuple[str, ...]
    metric: str
    """The metric that gives the task's score. `a+b` is the mean of two metrics."""
    train_rows: int | None
    """The official number of training rows, if there is one. 0 means no training split."""
    scored: tuple[Split, ...]
    also: tuple[str, ...] = ()
    """Other metrics to report."""
    kind_name: str = "classes"
    """The name of a registered `TaskKind`."""
    config: str = ""
    """The task's name on the Hub, if that differs."""
    original: Original | None = None
    tests: tuple[Split, ...] = ()
    text_columns: tuple[str, ...] = ()
    """The columns that hold the texts. Only a user's own task has them."""
    home: Home | None = None
    """Where the task is published, if not at its suite's home."""
    phrases: bool = False
    """Whether training rows are overlapping parts of the same sentences."""
    by_group: bool = False
    """Whether to report a score for each group of rows."""

    @property
    def is_custom(self) -> bool:
        return bool(self.text_columns)

    @property
    def kind(self) -> "TaskKind":
        # Imported late, so that the leaderboard and studies can read this table without Lightning.
        from budgetlm.evaluation.kinds import find_kind

        return find_kind(self.kind_name)

    @property
    def metrics(self) -> tuple[str, ...]:
        return (*self.metric.split("+"), *self.also)


@dataclass(frozen=True)
class Suite:
    """A named set of tasks, with their usual home and protocol."""

    name: str
    home: Home
    protocol: str
    tasks: tuple[Task, ...]
    is_sample: bool = False
    """Whether it trains on capped rows by design. Its scores then stand beside TF-IDF's."""

    def select(self, names: Sequence[str]) -> list[Task]:
        """Return the named tasks in the suite's order. `SST-2` is taken for `sst2`."""
        known = [task.name for task in self.tasks]
        wanted = {name.strip().lower().replace("-", "") for name in names} - {""}
        for name in sorted(wanted - set(known)):
            homes = [s.name for s in SUITES.values() if any(t.name == name for t in s.tasks)]
            fix = f"Add --suite {homes[0]}." if homes else suggest(name, known)
            raise UserError(f"The suite {self.name} has no task {name}. {fix}")
        if not wanted:
            raise UserError(f"--tasks names no task. Choose from: {', '.join(known)}.")
        return [task for task in self.tasks if task.name in wanted]


def _validation(rows: int, averaged: bool = True) -> tuple[Split, ...]:
    return (Split("validation", rows, averaged=averaged),)


_PAIR = columns("sentence1", "sentence2")
_PREMISE = columns("premise", "hypothesis")
_NLI = ("entailment", "neutral", "contradiction")
_ENTAILED = ("entailment", "not_entailment")
_TRUTH = ("False", "True")

# fmt: off
_GLUE = (
    Task("cola", columns("sentence"), ("unacceptable", "acceptable"), "matthews",
         8_551, _validation(1_043), also=("accuracy",), tests=(Split("test", 1_063, "CoLA"),),
         original=Original("CoLA", header=("source", "label", "mark", "sentence"))),
    Task("sst2", columns("sentence"), ("negative", "positive"), "accuracy",
         67_349, _validation(872), tests=(Split("test", 1_821, "SST-2"),),
         original=Original("SST-2"), phrases=True),
    Task("mrpc", _PAIR, ("not_equivalent", "equivalent"), "f1",
         3_668, _validation(408), also=("accuracy",), tests=(Split("test", 1_725, "MRPC"),),
         original=Original("MRPC", {"Quality": "label", "#1 String": "sentence1",
                                    "#2 String": "sentence2"})),
    Task("stsb", _PAIR, (), "pearson",
         5_749, _validation(1_500), also=("spearman",), tests=(Split("test", 1_379, "STS-B"),),
         original=Original("STS-B", {"score": "label"}), kind_name="number"),
    Task("qqp", columns("question1", "question2"), ("not_duplicate", "duplicate"), "f1",
         363_846, _validation(40_430), also=("accuracy",), tests=(Split("test", 390_965, "QQP"),),
         original=Original("QQP", {"is_duplicate": "label", "id": "idx"})),
    Task("mnli", _PREMISE, _NLI, "accuracy",
         392_702, (Split("validation_matched", 9_815),
                   Split("validation_mismatched", 9_832, "mnli_mismatched")),
         tests=(Split("test_matched", 9_796, "MNLI-m"), Split("test_mismatched", 9_847, "MNLI-mm")),
         original=Original("MNLI", {"sentence1": "premise", "sentence2": "hypothesis",
                                    "gold_label": "label"})),
    Task("qnli", columns("question", "sentence"), _ENTAILED, "accuracy",
         104_743, _validation(5_463), tests=(Split("test", 5_463, "QNLI"),),
         original=Original("QNLI")),
    Task("rte", _PAIR, _ENTAILED, "accuracy",
         2_490, _validation(277), tests=(Split("test", 3_000, "RTE"),),
         original=Original("RTE")),
    Task("wnli", _PAIR, ("not_entailment", "entailment"), "accuracy",
         635, _validation(71, averaged=False), tests=(Split("test", 146, "WNLI"),),
         original=Original("WNLI")),
)

# GLUE's diagnostic set has no training rows: the model fine-tuned on MNLI answers it.
DIAGNOSTIC = Task(
    "ax", _PREMISE, _NLI, "matthews", None, (), tests=(Split("test", 1_104, "AX"),),
    original=Original("diagnostic", {"sentence1": "premise", "sentence2": "hypothesis"}),
)

_SUPERGLUE = (
    Task("boolq", columns("question", "passage"), _TRUTH, "accuracy", 9_427, _validation(3_270)),
    Task("cb", _PREMISE, ("entailment", "contradiction", "neutral"), "accuracy+macro_f1",
         250, _validation(56)),
    Task("copa", examples.copa, ("choice1", "choice2"), "accuracy",
         400, _validation(100), kind_name="choice"),
    Task("multirc", examples.multirc, _TRUTH, "f1+group_match", 27_243, _validation(4_848)),
    Task("record", examples.record, (), "answer_f1+exact_match",
         100_730, _validation(10_000), kind_name="span"),
    Task("rte", _PREMISE, _ENTAILED, "accuracy", 2_490, _validation(277)),
    Task("wic", examples.wic, _TRUTH, "accuracy", 5_428, _validation(638)),
    Task("wsc", examples.wsc, _TRUTH, "accuracy", 554, _validation(104), config="wsc.fixed"),
)

_SQUAD = Task(
    "squad", examples.squad, (), "answer_f1", 87_599, _validation(10_570),
    also=("exact_match",), kind_name="span", config="plain_text",
)

_COGS = Task(
    "cogs", cogs.read, (), "sentence_match", 24_155,
    (Split("test", 3_000, averaged=False), Split("gen", 21_000, "cogs_gen")),
    kind_name="tags", by_group=True,
    original=Original("data", header=("source", "target", "category")),
)

# In the order of their numbers in the Hub's layout.
_UPOS = ("NOUN", "PUNCT", "ADP", "NUM", "SYM", "SCONJ", "ADJ", "PART", "DET", "CCONJ", "PROPN",
         "PRON", "X", "_", "ADV", "INTJ", "VERB", "AUX")
# fmt: on

_GITHUB = "https://raw.githubusercontent.com"
_GLUE_HOME = Home("glue", "nyu-mll/glue", "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c")
_BLIMP_HOME = Home(
    "blimp", "nyu-mll/blimp", "877fba0801ffb7cbd8c39c1ff314a46f053f6036", nested=True
)
_COGS_HOME = Home(
    "cogs", f"{_GITHUB}/najoungkim/COGS/165a7b669eade971fa47bf568a2e51925360fed8/data/{{split}}.tsv"
)
_EWT_HOME = Home(  # release 2.16
    "ud_ewt",
    f"{_GITHUB}/UniversalDependencies/UD_English-EWT/4c89b5833a70aa5ed3a00bad2f23f57992cc7df8/"
    "en_ewt-ud-{split}.conllu",
)
_PARADIGMS = 67


def _probe(column: str, classes: tuple[str, ...] = ()) -> Task:
    read, scored = examples.tagged_words(column), _validation(2_001)
    return Task(
        column, read, classes, "word_accuracy", 12_544, scored, kind_name="words", config="ud_ewt",
        home=_EWT_HOME,
    )  # fmt: skip


def _blimp(pairs: range, by_group: bool = False) -> Task:
    """Describe some pairs of each BLiMP paradigm. Its only split is scored, but named `train`."""
    read, scored = examples.minimal_pairs(pairs), (Split("train", _PARADIGMS * len(pairs)),)
    return Task(
        "blimp", read, (), "pair_accuracy", 0, scored, kind_name="pairs", home=_BLIMP_HOME,
        by_group=by_group,
    )  # fmt: skip


def _on_held_out(task: Task, rows: int) -> Task:
    assert task.train_rows
    rows = min(rows, int(MOST_HELD_OUT * task.train_rows))
    return replace(task, scored=(Split(HELD_OUT, rows),), train_rows=None)


_TRAINED = (
    *(task for name in ("stsb", "qnli", "sst2") for task in _GLUE if task.name == name),
    _probe("upos", _UPOS),
    _probe("deprel"),
)
_SMALL = (*_TRAINED, _blimp(range(50)))
_SMALL_TUNING = (*(_on_held_out(task, 2_000) for task in _TRAINED), _blimp(range(500, 550)))

SUITES = {
    "glue": Suite("glue", _GLUE_HOME, "cramming", _GLUE),
    "superglue": Suite("superglue", Home("super_glue", "aps/super_glue"), "superglue", _SUPERGLUE),
    "squad": Suite("squad", Home("squad", "rajpurkar/squad"), "squad", (_SQUAD,)),
    "cogs": Suite("cogs", _COGS_HOME, "cogs", (_COGS,)),
    "small": Suite("small", _GLUE_HOME, "small", _SMALL, is_sample=True),
    "small-tuning": Suite("small-tuning", _GLUE_HOME, "small", _SMALL_TUNING, is_sample=True),
    "blimp": Suite("blimp", _BLIMP_HOME, "small", (_blimp(range(1000), by_group=True),)),
}


def find_suite(name: str) -> Suite:
    """Return a suite by its name, ignoring case, hyphens and underscores."""

    def letters(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    for known, suite in SUITES.items():
        if letters(known) == letters(name):
            return suite
    raise UserError(f"There is no suite {name}. {suggest(name.lower(), SUITES)}")
