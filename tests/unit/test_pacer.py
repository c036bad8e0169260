from time import monotonic
from unittest import mock

from discoverd.hub import pacer
from discoverd.model import Batch, KeyRange


async def test_churn_is_gathered_and_a_long_pause_is_no_reason_to_wait():
    published, now = [], monotonic()
    paced = pacer.Pacer(published.append)
    with mock.patch.object(pacer, "monotonic", lambda: now):
        for revision in (1, 2, 3):
            paced.add([Batch(KeyRange(b"s"), {b"s/%d" % revision: None}, revision)])
        paced.charge(3600)
        now += pacer.MAX_GAP
        paced.add([])
    assert [(batch.revision, len(batch.changes)) for batch in published] == [(1, 1), (3, 2)]
