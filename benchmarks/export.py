"""A first export against one with nothing changed, and the client's memory, on generated files.

python -m benchmarks.export [--tiny] [--images N] [--memory]
"""

import argparse
import io
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

import distlda
from tests.support.sidecars import write_result, xmp

VOCABULARY = [f"tag {number}" for number in range(300)]
TAGS_PER_IMAGE = 5
# Prints the peak memory of the client alone: its workers are other processes.
CLIENT = """
import re, sys, distlda
if __name__ == "__main__":
    distlda.export(sys.argv[1], workers=2, format="txt")
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def make_library(folder, images, folder_images):
    """Small JPEGs, one in four with keywords inside it. Gives each one's name and tags."""
    generator, tags, pictures = random.Random(0), {}, []
    for packet in (xmp(["mine"], ["Places|Rome"]), b"", b"", b""):
        Image.new("RGB", (16, 16)).save(stream := io.BytesIO(), "JPEG", xmp=packet)
        pictures.append(stream.getvalue())
    for number in range(images):
        path = folder / f"{number // folder_images:04d}/IMG_{number:07d}.jpg"
        if number % folder_images == 0:
            path.parent.mkdir(parents=True)
        path.write_bytes(pictures[number % len(pictures)])
        tags[str(path.relative_to(folder))] = generator.sample(VOCABULARY, TAGS_PER_IMAGE)
    os.sync()
    return tags


def seconds_of(step):
    """Wall seconds, and CPU seconds with those of child processes."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    step()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def time_exports(work, images, folder_images, is_command):
    photos, out = work / "photos", work / "out"
    tags = make_library(photos, images, folder_images)
    write_result(out, photos, tags)

    def export():
        if is_command:
            line = [sys.executable, "-m", "distlda", "export", out, "--quiet"]
            subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        else:
            distlda.export(out)

    first = seconds_of(export)
    assert sum(1 for _ in photos.glob("*/*.xmp")) == images
    again = sorted(seconds_of(export) for _ in range(3))[1]
    write_result(out, photos, tags | {name: ["new"] for name in list(tags)[::100]})
    return first, again, seconds_of(export)


def client_megabytes(work, images):
    """For a first export of text sidecars into one flat folder, by two workers."""
    write_result(work / "out", work / "photos", make_library(work / "photos", images, images))
    line = [sys.executable, "-c", CLIENT, work / "out"]
    return int(subprocess.run(line, check=True, capture_output=True).stdout) / 1000


def in_scratch(measure, *arguments):
    work = Path(tempfile.mkdtemp())
    try:
        return measure(work, *arguments)
    finally:
        shutil.rmtree(work)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a few files, to show that it runs")
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--memory", action="store_true", help="measure the client's memory instead")
    options = parser.parse_args()
    images = 40 if options.tiny else options.images
    if options.memory:
        print("| images in one folder | client's peak memory |\n|---|---|")
        for count in (images * 3 // 2, images * 15 // 2):
            print(f"| {count:,} | {in_scratch(client_megabytes, count):.0f} MB |", flush=True)
        return
    distlda.export  # noqa: B018 - imported now, so that no call pays for it
    print(f"| {images:,} XMP sidecars | first | nothing changed | share | 1% changed | CPU share |")
    print("|---|---|---|---|---|---|")
    cases = [("folders of 200, as a call", 200, False), ("folders of 200, as a command", 200, True)]
    cases += [] if options.tiny else [("one folder, as a command", images, True)]
    for name, folder_images, is_command in cases:
        first, again, some = in_scratch(time_exports, images, folder_images, is_command)
        print(
            f"| {name} | {first[0]:.2f} s | {again[0]:.2f} s | {again[0] / first[0]:.1%} | "
            f"{some[0]:.2f} s | {again[1] / first[1]:.1%} of {first[1]:.2f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main()
