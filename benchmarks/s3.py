"""Ingest from a slow S3 server against local disk."""

import asyncio
import os
import threading
from contextlib import suppress

import fsspec

from benchmarks.generated import crops
from benchmarks.harness import arguments, command, flags, fresh, report, with_stand_ins
from tests.support.commands import free_port
from tests.support.servers import S3Server

DELAY_SECONDS = 0.05


def delaying_proxy(upstream_port):
    """A loopback proxy that holds each request back. Returns its URL."""

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**20):
                if data.startswith((b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")):
                    await asyncio.sleep(DELAY_SECONDS)
                writer.write(data)
                await writer.drain()
        writer.close()

    async def serve(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", upstream_port)
        await asyncio.gather(pipe(reader, requests), pipe(answers, writer))

    loop, port = asyncio.new_event_loop(), free_port()
    loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{port}"


def latency(found, server, s3):
    photos = crops(found.data, found.work / "crops-2000", 10 if found.tiny else 2000).parent
    encoder = flags(found.encoder)
    s3.put(str(photos), "bench/slow", recursive=True)
    local = command("ingest", photos, fresh(found.work / "local.store"), *encoder)["wall"]
    slow = {"AWS_ENDPOINT_URL": delaying_proxy(server.port)}
    remote = command("ingest", "s3://bench/slow", "s3://bench/slow.store", *encoder, env=slow)[
        "wall"
    ]
    report("ingest from S3 at 50 ms", local_seconds=local, s3_seconds=remote, share=local / remote)


if __name__ == "__main__":
    found = with_stand_ins(arguments(__doc__, has_tiny=True))
    server = S3Server(fresh(found.work / "s3"))
    server.start()
    try:
        os.environ.update(server.environment)
        report("server", minio=server.is_minio)
        s3 = fsspec.filesystem("s3")
        s3.mkdir("bench")
        latency(found, server, s3)
    finally:
        server.stop()
