"""Loopback ports that pass TCP on to the lab's API server, late if asked, and count the bytes."""

import asyncio
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, server, ports=1, round_trip=0.0):
        self.host, self.port = server.rsplit(":", 1)
        self.delay, self.received = round_trip / 2, 0
        loop = asyncio.new_event_loop()
        # On the server's own address, which its certificate names.
        self.listeners = [loop.run_until_complete(asyncio.start_server(self.serve, self.host, 0)) for _ in range(ports)]
        self.servers = [f"{self.host}:{own.sockets[0].getsockname()[1]}" for own in self.listeners]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def serve(self, from_client, to_client):
        with suppress(OSError):
            # TCP's own handshake.
            await asyncio.sleep(2 * self.delay)
            from_server, to_server = await asyncio.open_connection(self.host, self.port)
            await asyncio.gather(self.carry(from_client, to_server, False), self.carry(from_server, to_client, True))
        to_client.close()

    async def carry(self, source, sink, counts):
        queue = asyncio.Queue(256)

        async def deliver():
            while (entry := await queue.get())[1]:
                await asyncio.sleep(entry[0] - time.time())
                sink.write(entry[1])
            sink.close()

        delivery, data = asyncio.create_task(deliver()), True
        while data:
            try:
                data = await source.read(1 << 18)
            except OSError:
                data = b""
            self.received += len(data) * counts
            await queue.put((time.time() + self.delay, data))
        await delivery
