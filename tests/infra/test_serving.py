import asyncio
from contextlib import suppress

from freewheel.ports import listen_locally
from freewheel.serving import serving


async def test_leaving_drops_a_page_that_keeps_reconnecting():
    requests = asyncio.Queue()

    async def endless_stream(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        requests.put_nowait(None)
        await asyncio.Event().wait()

    async def page():
        with suppress(ConnectionRefusedError):
            while True:
                with suppress(ConnectionResetError):
                    reader, writer = await asyncio.open_connection(*address)
                    writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
                    try:
                        await reader.read()
                    finally:
                        writer.close()

    listener = listen_locally()
    address = listener.getsockname()
    async with asyncio.timeout(20):
        async with serving(endless_stream, listener):
            watching = asyncio.create_task(page())
            await requests.get()
        await watching
    assert requests.empty()
