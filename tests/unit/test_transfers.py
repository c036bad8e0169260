from unittest import mock

from discoverd.config.filters import Filter
from discoverd.delivery import transfers
from tests.support.catalog import listed, record


def test_past_the_limit_a_client_that_reads_goes_on(monkeypatch):
    monkeypatch.setattr(transfers, "SMALL", 0)
    monkeypatch.setattr(transfers, "MAX_BYTES", 0)
    view, sending = listed([record("1")]).view("s", Filter.of("1.0.0")), transfers.Transfers()
    reading, stalled = mock.Mock(progress=0), mock.Mock(progress=0)
    with sending.begin([view], reading), sending.begin([view], stalled):
        for _ in range(10):
            reading.progress += 1
            sending.look()
    assert (reading.cut_off.call_count, stalled.cut_off.call_count) == (0, 1)
