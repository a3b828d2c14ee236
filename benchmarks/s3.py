"""Ingest from a slow S3 server against local disk, and a nightly run against the first."""

import asyncio
import os
import threading
from contextlib import suppress

import fsspec

from benchmarks.generated import crops
from benchmarks.harness import arguments, command, feature_stores, fresh, report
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
    photos = crops(found.data, found.work / "crops-3000", 3000).parent
    s3.put(str(photos), "bench/slow", recursive=True)
    local = command("ingest", photos, fresh(found.work / "local.store"))["wall"]
    slow = {"AWS_ENDPOINT_URL": delaying_proxy(server.port)}
    remote = command("ingest", "s3://bench/slow", "s3://bench/slow.store", env=slow)["wall"]
    report("ingest from S3 at 50 ms", local_seconds=local, s3_seconds=remote, share=local / remote)


def nightly(found, server, s3):
    command("train", feature_stores(found, "corel5k")[0], "s3://bench/model")
    photos = sorted(crops(found.data, found.work / "crops-20000", 20_000).parent.rglob("*.jpg"))
    seconds = []
    for arrivals in ([p for i, p in enumerate(photos) if i % 100], photos[::100]):
        s3.put(
            list(map(str, arrivals)), [f"bench/photos/{p.parent.name}/{p.name}" for p in arrivals]
        )
        summary = command("annotate", "s3://bench/model", "s3://bench/photos", "s3://bench/tags")
        report("run", computed=summary["computed"], wall=summary["wall"], **summary["seconds"])
        seconds.append(summary["wall"])
    report("nightly run with 1% new", share=seconds[1] / seconds[0])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, nightly)}
    found = arguments(__doc__, list(parts))
    server = S3Server(fresh(found.work / "s3"))
    server.start()
    try:
        os.environ.update(server.environment)
        report("server", minio=server.is_minio)
        s3 = fsspec.filesystem("s3")
        s3.mkdir("bench")
        for name in found.only:
            parts[name](found, server, s3)
    finally:
        server.stop()
