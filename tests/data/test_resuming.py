"""An interrupted preparation gives the same corpus, and does not repeat what it has done."""

import json
from copy import deepcopy
from dataclasses import replace
from itertools import count, islice
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from budgetlm.data import progress
from budgetlm.data.prepare import api, duplicates, packer, preparation, survey
from budgetlm.data.prepare.mix import Place, SourceMix
from budgetlm.data.readers import bookmark
from budgetlm.data.readers.chunks import chunked
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import LocalText
from data.prose import documents, quick, write_jsonl


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each format, with long documents, copies, empty rows and broken ones."""
    folder = tmp_path_factory.mktemp("formats")
    long = documents(2, 1, words=900)
    rows = [[*documents(3, seed), "", long[seed % 2], "Again."] for seed in range(5)]
    lines = [json.dumps({"text": text}) for text in rows[0]]
    (folder / "a.jsonl").write_text("\n".join(["", "{broken", *lines[:2], "[", *lines[2:], "}"]))
    (folder / "b.json").write_text(json.dumps([7, *rows[1], 7]))
    (folder / "c.csv").write_text("\n".join(["n,text", "1,2,3", *(f"1,{t}" for t in rows[2])]))
    (folder / "d.txt").write_text("")
    (folder / "e.txt").write_text(" ".join(long))
    pq.write_table(pa.table({"text": rows[3]}), folder / "f.parquet", row_group_size=2)
    with pa.ipc.new_stream(folder / "g.arrow", pa.schema({"text": pa.string()})) as file:
        file.write_table(pa.table({"text": rows[4]}), max_chunksize=2)
    files = sorted(folder.iterdir())
    return [LocalText(files[:4]), LocalText(files[4:])]


@quick
@given(
    weights=st.tuples(*[st.sampled_from([0.5, 1, 2, 1.5])] * 2),
    cap=st.none() | st.integers(1, 20_000),
    deduplicate=st.booleans(),
    steps=st.lists(st.integers(1, 12), min_size=1, max_size=8),
)
def test_reading_goes_on_from_any_place(
    sources, tmp_path_factory, weights, cap, deduplicate, steps
):
    texts = [replace(source, max_chars=cap) for source in sources]
    repeats = []
    if deduplicate:
        repeats = duplicates.find_repeats(
            texts, [], True, tmp_path_factory.mktemp("work"), 1e9
        ).marks
    mix = SourceMix(texts, weights, repeats)
    expected = list(mix.chunks(all_skipped := Skipped()))
    found, at, skipped = [], Place(), Skipped()
    for step in [*steps, None]:
        found += islice(mix.chunks(skipped, at), step)
        at = deepcopy(at)
    assert (found, skipped) == (expected, all_skipped)


@pytest.mark.parametrize("stop", [3, 40, 199])
def test_a_saved_survey_goes_on_as_if_unbroken(monkeypatch, stop):
    monkeypatch.setattr(survey, "SAMPLE_BYTES", 8000)
    monkeypatch.setattr(survey, "_CANDIDATE_DOCUMENTS", 25)
    chunks = [chunk for text in 2 * documents(100) for chunk in chunked([text])]
    saved = {}

    def saving():
        for number, chunk in enumerate(chunks):
            if number == stop:
                saved.update(unbroken.to_arrays())
            yield chunk

    unbroken = survey.Survey()
    unbroken.read(saving())
    resumed = survey.Survey.from_arrays(saved)
    resumed.read(chunks[stop:])
    assert vars(resumed) == vars(unbroken)


class Stop(BaseException):
    pass


@pytest.fixture
def reader(monkeypatch):
    """Counts the documents that are read, stops at `reader.stop`, and ticks a second for each."""
    reader = mock.Mock(taken=0, stop=None)

    def watched(found):
        for document in found:
            reader.taken += 1
            if reader.taken == reader.stop:
                raise Stop
            yield document

    monkeypatch.setattr(
        "budgetlm.data.readers.sources.read_on",
        lambda found, *rest: bookmark.read_on(watched(found), *rest),
    )
    monkeypatch.setattr(progress, "time", mock.Mock(monotonic=lambda: reader.taken))
    monkeypatch.setattr(packer, "BATCH_CHARS", 1500)
    return reader


def test_no_pass_starts_again(reader, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [" ", *documents(280), *documents(20)])
    given = write_jsonl(tmp_path / "b.jsonl", documents(10, 1))
    options = {"deduplicate": True, "validation": given, "vocab_size": 300}
    expected = api.prepare(source, tmp_path / "unbroken", **options)
    needed, reader.taken = reader.taken, 0
    for stops in count():
        reader.stop = reader.taken + 170
        try:
            assert api.prepare(source, tmp_path / "out", **options) == expected
            break
        except Stop:
            assert stops < 10
    assert stops >= 5
    assert reader.taken - needed <= stops * (
        preparation.SAVE_EVERY_S + 25
    )  # and the batches under way


def test_a_state_without_a_place_carries_on(reader, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", documents(200))
    expected = api.prepare(source, tmp_path / "unbroken", vocab_size=300)
    reader.stop = reader.taken + 320
    with pytest.raises(Stop):
        api.prepare(source, tmp_path / "out", vocab_size=300)
    path = tmp_path / "out" / ".unfinished" / "progress.json"
    state = json.loads(path.read_text())
    assert state.pop("place") and state["parts_done"]
    path.write_text(json.dumps(state))
    assert api.prepare(source, tmp_path / "out", vocab_size=300) == expected
