"""Sets up logging: JSON unless on a terminal, and bounded in volume."""

import logging
import sys
import time
from collections import Counter

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

BURST = 60  # lines of one kind in each window
WINDOW = 60.0


class Throttle:
    """Drops lines past the burst. The next line of that kind says how many were dropped."""

    def __init__(self) -> None:
        self._window_ends = 0.0
        self._written: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()

    def __call__(self, _logger: WrappedLogger, _level: str, line: EventDict) -> EventDict:
        if (now := time.monotonic()) > self._window_ends:
            self._window_ends = now + WINDOW
            self._written.clear()
        kind = line["event"]
        self._written[kind] += 1
        if self._written[kind] > BURST:
            self._dropped[kind] += 1
            raise structlog.DropEvent
        if dropped := self._dropped.pop(kind, 0):
            line["suppressed"] = dropped
        return line


class _Forward(logging.Handler):
    """Sends the libraries' warnings through the same throttle and format."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        # The type alone: an HTTP parser's message quotes the request, token and all.
        structlog.get_logger().warning(
            "library warning",
            library=record.name,
            message=record.getMessage(),
            error=error and type(error).__name__,
        )


def configure(level: str = "info") -> None:
    render: Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        render = structlog.dev.ConsoleRenderer(repr_native_str=True)
    structlog.configure(
        processors=[
            Throttle(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Forward()], level=logging.WARNING, force=True)
