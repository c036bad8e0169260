"""Connects to etcd and surveys what may be read there."""

from collections.abc import Callable
from contextlib import aclosing

from discoverd.config.schema import EtcdConfig
from discoverd.etcd.connection import check_files
from discoverd.etcd.endpoints import Endpoints
from discoverd.model import Record
from discoverd.scan import pages
from discoverd.scan.pages import Span
from discoverd.scan.survey import Survey


async def survey(
    config: EtcdConfig, wanted: Span, progress: Callable[[int], None]
) -> tuple[Survey, list[Span]]:
    """Also return the parts of `wanted` that were read."""
    check_files(config)
    found = Survey()
    async with aclosing(await Endpoints(config).connect(wanted.start)) as connection:
        spans = await pages.readable(connection, wanted, config.user)
        for span in spans:
            async for page in pages.read(connection, span):
                for kv in page:
                    found.take(Record(kv.key, kv.value, kv.create_revision))
                progress(found.keys)
    return found, spans
