"""Ingest from and to a slow S3 server, against local disk."""

import asyncio
import os
import threading
import time
from contextlib import suppress

import fsspec

from benchmarks.generated import crops
from benchmarks.harness import arguments, command, flags, fresh, report, with_stand_ins
from tests.support.commands import free_port
from tests.support.servers import S3Server

DELAY_SECONDS = 0.05


def delaying_proxy(upstream_port, requests_seen):
    """A loopback proxy that holds each request back, and lists its first line. Returns its URL."""

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**20):
                if data.startswith((b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")):
                    requests_seen.append(data.partition(b"\r\n")[0])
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
    images = 10 if found.tiny else found.images
    photos = crops(found.data, found.work / f"crops-{images}", images).parent
    encoder = flags(found.encoder)
    s3.put(str(photos), "bench/slow", recursive=True)
    # The first run on a machine compiles kernels and builds the encoder's graph.
    command("ingest", next(photos.rglob("*.jpg")), fresh(found.work / "local.store"), *encoder)
    local = command("ingest", photos, fresh(found.work / "local.store"), *encoder)["wall"]
    requests = []
    slow = {"AWS_ENDPOINT_URL": delaying_proxy(server.port, requests)}
    before = server.core_seconds() + time.process_time()
    remote = command("ingest", "s3://bench/slow", "s3://bench/slow.store", *encoder, env=slow)
    report(
        "ingest from S3 at 50 ms",
        images=remote["computed"],
        local_seconds=local,
        s3_seconds=remote["wall"],
        share=local / remote["wall"],
        requests=len(requests),
        requests_not_for_images=sum(b".jpg " not in line for line in requests),
        # The server and the proxy take these from the cores that encode. `share` includes them.
        server_core_seconds=server.core_seconds() + time.process_time() - before,
    )


if __name__ == "__main__":
    found = with_stand_ins(arguments(__doc__, has_tiny=True, images=2600))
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
