"""XMP as photo managers write it, exiftool as an independent reader, and results."""

import json
import shutil
import subprocess

import pyarrow as pa
import pytest

from distlda.storage import files
from distlda.storage.result import PartRecord, result_at
from distlda.storage.result_files import SCHEMA
from distlda.storage.result_parts import IMAGES, part_name
from distlda.storage.tables import checksum_of, to_parquet, write_by_checksum

NAMESPACES = (
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/" '
    'xmlns:digiKam="http://www.digikam.org/ns/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"'
)
needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")


def xmp(subject=(), lightroom=(), digikam=()):
    def bag(name, kind, items):
        listed = "".join(f"<rdf:li>{item}</rdf:li>" for item in items)
        return f"<{name}><rdf:{kind}>{listed}</rdf:{kind}></{name}>" if items else ""

    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>\r\n'
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><!-- a note -->'
        f"<rdf:Description rdf:about='' {NAMESPACES} xmp:Rating='4' xmp:Label='a&#xA;b'>"
        + bag("dc:subject", "Bag", subject)
        + bag("lr:hierarchicalSubject", "Bag", lightroom)
        + bag("digiKam:TagsList", "Seq", digikam)
        + '</rdf:Description></rdf:RDF></x:xmpmeta>\r\n<?xpacket end="w"?>'
    ).encode()


def exiftool(path, *options):
    line = [
        "exiftool",
        "-json",
        "-struct",
        "-XMP:all",
        "-Warning",
        "-validate",
        *options,
        str(path),
    ]
    found = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)[0]
    return {key: value for key, value in found.items() if key != "SourceFile"}


def write_result(out, source, tags, part_images=50_000):
    """Publish at `out` a result that gives each image of `source` its `tags`, with no model."""
    result, names, records = result_at(str(out)), sorted(tags), []
    with result.claim(20):
        run = result.begin(files.new_name())
        for number, start in enumerate(range(0, len(names), part_images)):
            own = names[start : start + part_images]
            rows = [(n, rank, tag, 0.5) for n in own for rank, tag in enumerate(tags[n], 1)]
            columns = list(zip(*rows, strict=True)) or [[]] * 4
            data = to_parquet(pa.table(columns, schema=SCHEMA))
            files.write(f"{result.url}/{run}/{part_name(number)}", data)
            given, unknown = [len(tags[name]) for name in own], [None] * len(own)
            images = pa.table([own, unknown, unknown, given], schema=IMAGES)
            name = write_by_checksum(f"{result.url}/images", images)
            records.append(
                PartRecord(checksum_of(data), name, len(own), own[0], own[-1], "", str(source))
            )
        result.publish({"source": str(source), "images": len(names)}, records)
    return out


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def make(folder, named):
    for name, content in named.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
