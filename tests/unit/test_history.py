"""The history's file, its limits, and the timeline that is drawn from it."""

import random
import shutil
import sqlite3
from contextlib import closing

from structlog.testing import capture_logs

from discoverd.state.history import book
from discoverd.state.history.archive import UNANNOUNCED, Archive
from discoverd.state.history.book import Question
from discoverd.state.history.entry import Entry
from discoverd.state.history.quota import ALL_SERVICES, MAX_SUMMARIES, Quota
from discoverd.state.history.timeline import timeline
from tests.support.catalog import FakeClock
from tests.support.system import ROOT

SAMPLE_TIME = 1798858807.0


def left(clock, count=1):
    return [Entry(clock.unix(), "web", n, "left", "x" * 500) for n in range(count)]


def entries(archive):
    return [e for found, _ in archive.read(lambda b: b.events(Question(0))) for e in found]


def test_the_sample_of_format_1_opens_whole(tmp_path):
    shutil.copy(ROOT / "tests/data/history-1/history", tmp_path)
    (archive := Archive(tmp_path, lambda: SAMPLE_TIME + 60)).write([], [], running=True)
    instance = "svc/web/7", "127.0.0.1:8001", "1.2.0"
    assert entries(archive) == [
        Entry(SAMPLE_TIME, "web", 41, "fresh", "etcd confirmed it"),
        Entry(SAMPLE_TIME + 1, "web", 42, "left", "its lease ended", *instance),
        Entry(SAMPLE_TIME + 2, "web", 9000, "joined", "a flood", count=5000),
        Entry(SAMPLE_TIME + 3, "*all", 9000, "stale", "etcd is out of reach"),
        Entry(SAMPLE_TIME + 4, "*", 0, "stale", UNANNOUNCED),
    ]
    assert entries(archive)[1].shown().time == "2027-01-02T03:00:08Z"
    assert archive.read(lambda each: each.levels("web", 0)) == [
        [(SAMPLE_TIME, {"1.2.0": 2}), (SAMPLE_TIME + 1, {"1.2.0": 1})]
    ]


def test_no_damaged_byte_raises(tmp_path):
    sample, rng = (ROOT / "tests/data/history-1/history").read_bytes(), random.Random(1)
    for number, place in enumerate(rng.sample([n for n, byte in enumerate(sample) if byte], 150)):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "history").write_bytes(sample[:place] + b"\xaa" + sample[place + 1 :])
        archive, event = Archive(folder, lambda: SAMPLE_TIME), left(FakeClock())
        archive.write([], [], running=True)
        for counts in archive.read(lambda each: each.levels("web", 0)):
            timeline(counts, [], 0, SAMPLE_TIME)
        assert all(each.shown().time for each in entries(archive))
        archive.write(event, [], running=True)
        assert entries(archive)[-1:] == event or archive.warning


def test_a_newer_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history")) as db:
        db.execute("PRAGMA user_version = 99")
    before, clock = (tmp_path / "history").read_bytes(), FakeClock()
    (archive := Archive(tmp_path, clock.unix)).write(left(clock), [], running=True)
    assert entries(archive) == left(clock) and "newer discoverd" in archive.warning
    assert (tmp_path / "history").read_bytes() == before


def test_a_full_disk_costs_one_warning_and_no_event(tmp_path):
    archive = Archive(tmp_path, (clock := FakeClock()).unix)
    archive.write(left(clock), [], running=True)
    with capture_logs() as logged:
        for _ in range(3):
            archive._open()._db.execute("PRAGMA max_page_count = 1")
            archive.write(left(clock, 50), [], running=True)
            clock.run(60)
    assert [line["reason"] for line in logged] == ["database or disk is full"]
    assert len(entries(archive)) == 151
    archive.write([], [], running=False)
    assert archive.error is None and len(entries(Archive(tmp_path, clock.unix))) == 151


def test_old_and_surplus_entries_go_but_the_last_level_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(book, "MAX_ROWS", 1500)
    archive = Archive(tmp_path, (clock := FakeClock()).unix)
    levels = [(clock.unix(), "web", "{}"), (clock.unix(), "web", '{"1":1}')]
    archive.write(left(clock, 2000), levels, running=True)
    assert [each.revision for each in entries(archive)] == list(range(500, 2000))
    clock.run(7 * 86400 + 1)
    archive.write(left(clock), [], running=True)
    assert entries(archive) == left(clock)
    assert archive.read(lambda each: each.levels("web", 0)) == [[(levels[1][0], {"1": 1})]]


def test_a_flood_over_many_services_shares_its_summaries():
    quota = Quota()
    for n in range(1000):
        quota.use(f"s{n}", min(quota.room(f"s{n}", 1), 20), 1)
    assert (quota.room("other", 1), quota.room("other", 2)) == (0, ALL_SERVICES[1])
    for n in range(1000):
        quota.bar(f"s{n}", "left", 3, 7, SAMPLE_TIME)
    summaries = quota.take(2)
    assert (len(summaries), sum(each.count for each in summaries)) == (MAX_SUMMARIES + 1, 3000)
    assert quota.summaries() == []


def test_a_thinned_timeline_keeps_a_short_dip_and_a_short_outage():
    counts = [(n, {"1": 0 if n == 5001 else 9 + n % 2}) for n in range(10_000)]
    drawn = timeline(counts, [(7000.1, "web", "stale"), (7000.2, "web", "fresh")], 0, 10_000)
    assert drawn.thinned and len(drawn.levels) < 400
    assert [each.time for each in drawn.levels if each.ready == {"1": 0}] == [5001]
    assert [each.time for each in drawn.levels if each.stale] == [7000.1]
