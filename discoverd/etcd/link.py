"""What has been measured of the way to etcd, so that slow or narrow is not taken for dead."""

MAX_LATENCY = 5.0  # past this, the daemon itself was probably paused
PAGE_SECONDS = 1.0  # on a narrow link, the other services' changes wait this long behind a page
MIN_PAGE_BYTES = 256 << 10  # if a page this small is slow, a smaller one would be too
RESOLUTION = 0.002  # a shorter transfer is lost in the jitter of the latency


class Link:
    def __init__(self) -> None:
        self.latency = 0.0  # of the last small read
        self.page_bytes = MIN_PAGE_BYTES  # what it is known to carry in PAGE_SECONDS

    def answered(self, seconds: float) -> None:
        self.latency = min(seconds, MAX_LATENCY)

    def carried(self, size: int, seconds: float) -> None:
        """Note a page, and the time that it took beyond the latency."""
        fitting = int(size * PAGE_SECONDS / max(seconds, RESOLUTION))
        # A quick page says only that the link carries at least so much.
        self.page_bytes = max(
            fitting, MIN_PAGE_BYTES if seconds > PAGE_SECONDS else self.page_bytes
        )
