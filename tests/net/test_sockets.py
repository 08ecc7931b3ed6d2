import asyncio
import socket

import pytest

from agent_reach.net.sockets import connect


async def test_what_the_kernel_still_holds_is_not_delivered_after_a_close():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with await connect(*server.getsockname()) as made, pytest.raises(BlockingIOError):
            while True:
                made.send(bytes(65536))

        def read_to_the_end():
            with server.accept()[0] as peer:
                while peer.recv(65536):
                    pass

        with pytest.raises(ConnectionResetError):
            await asyncio.to_thread(read_to_the_end)
