"""An authoritative DNS server for the zone `discoverd.`. It never recurses or forwards."""

from contextlib import AbstractAsyncContextManager, nullcontext

from discoverd.outputs.context import Context


def serve(context: Context) -> AbstractAsyncContextManager[None]:
    if not context.config.listen.dns:
        return nullcontext()
    from discoverd.outputs.dns import server  # 3 MB that few need

    return server.serve(context, context.config.listen.dns)
