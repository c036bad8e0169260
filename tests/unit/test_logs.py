from contextlib import suppress
from unittest import mock

import structlog

from discoverd.util import logs


def test_a_flood_is_cut_off_and_then_accounted_for():
    throttle, written = logs.Throttle(), []
    for event in ["flood"] * 1000 + ["other"]:
        with suppress(structlog.DropEvent):
            written.append(throttle(None, "info", {"event": event})["event"])
    assert written == ["flood"] * logs.BURST + ["other"]
    with mock.patch("time.monotonic", return_value=1e12):
        assert throttle(None, "info", {"event": "flood"})["suppressed"] == 1000 - logs.BURST
