from discoverd.ingest import pacer
from discoverd.model import Batch
from discoverd.util.cache import Stopwatch
from tests.support.catalog import KEYS, FakeClock


def paced(published):
    clock = FakeClock()
    encoding = Stopwatch(clock.awake)
    result = pacer.Pacer(published.append, clock.awake, encoding)
    for revision in (1, 2, 3):
        result.add([Batch(KEYS, {b"s/%d" % revision: None}, revision)])
    return result, clock, encoding


async def test_churn_is_gathered_and_a_long_pause_is_no_reason_to_wait():
    gathering, clock, encoding = paced(published := [])
    encoding.time(lambda: clock.run(3600))
    for _ in range(2):
        gathering.add([])
        clock.run(pacer.MAX_GAP)
    assert [(batch.revision, len(batch.changes)) for batch in published] == [(1, 1), (3, 2)]


async def test_an_action_waits_for_the_changes_that_came_before_it():
    gathering, _, _ = paced(published := [])
    gathering.then(lambda: published.append("proof"))
    assert len(published) == 1
    gathering.flush()
    assert (published[1].revision, published[2]) == (3, "proof")
