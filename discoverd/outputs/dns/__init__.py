"""An authoritative DNS server for the zone `discoverd.`. It never recurses or forwards."""

from contextlib import AbstractAsyncContextManager, nullcontext

from discoverd.outputs.context import Context
lazy from discoverd.outputs.dns import server  # 3 MB that few need


def serve(context: Context) -> AbstractAsyncContextManager[None]:
    if not context.config.listen.dns:
        return nullcontext()

    return server.serve(context, context.config.listen.dns)
