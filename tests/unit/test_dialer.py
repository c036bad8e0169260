import asyncio
import socket
import time

import uvloop

from discoverd.ingest import dialer


def test_an_answer_that_came_while_the_daemon_stood_still_counts():
    async def dial_and_stand_still(where, rounds):
        dialling = asyncio.create_task(dialer._may_accept(where))
        for _ in range(rounds):
            await asyncio.sleep(0)
        time.sleep(1.1 * dialer.TIMEOUT)
        return await dialling

    with socket.create_server(("127.0.0.1", 0)) as listener:
        where = f"127.0.0.1:{listener.getsockname()[1]}"
        assert uvloop.run(dial_and_stand_still(where, 1))
        assert uvloop.run(dial_and_stand_still(where, 2))
