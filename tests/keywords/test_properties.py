"""What must hold for any sidecar and any tags, tried on seeded random ones."""

import random
from contextlib import suppress
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from distlda.keywords import text_sidecar
from distlda.keywords.packet import Packet
from distlda.keywords.xmp import add_tags, read_keywords, take_back
from distlda.sources.tags import tag_key
from tests.support.sidecars import xmp

WORDS = ["cat", "Cat", "sea", "blue sky", "café", "猫", "a & <b>", "007", "x:y", "it's", "Straße"]


def paths(generator, most):
    return [
        "|".join(generator.choices(WORDS, k=generator.choice([1, 1, 2, 3])))
        for _ in range(generator.randint(0, most))
    ]


def random_packet(generator):
    """Any of the three fields. As photo managers do, dc:subject repeats the others' levels."""
    lightroom, digikam = paths(generator, 2), paths(generator, 1)
    subject = generator.sample(WORDS, generator.randint(0, 3))
    subject += [level for path in lightroom + digikam for level in path.split("|") if subject]
    fields = (subject, lightroom, [path.replace("|", "/") for path in digikam])
    return xmp(*(list(map(escape, values)) for values in fields))


def outline(data):
    """Each element, attribute and text, as another parser reads them."""
    return [(e.tag, e.attrib, (e.text or "").strip()) for e in ElementTree.fromstring(data).iter()]


def test_tags_added_to_xmp_are_told_apart_and_come_out_with_no_trace():
    generator = random.Random(0)
    for _ in range(300):
        original, tags = random_packet(generator), paths(generator, 4)
        own, packet = read_keywords(original).tags, Packet(original)
        added = add_tags(packet, tags, "owner")
        found = read_keywords(packet.to_bytes())
        assert (found.tags, found.added, found.rejected) == (own + added, added, [])
        shown = [f"|{tag_key(tag)}|" for tag in found.tags]
        assert all(any(f"|{tag_key(tag)}|" in path for path in shown) for tag in tags)
        packet = Packet(packet.to_bytes())
        assert take_back(packet) == (added, [])
        assert outline(packet.to_bytes()) == outline(original)


def test_damaged_xmp_is_read_or_refused():
    generator, read = random.Random(1), 0
    for _ in range(500):
        packet = Packet(random_packet(generator))
        add_tags(packet, paths(generator, 3), "owner")
        lines = packet.to_bytes().splitlines(keepends=True)
        at, data = generator.randrange(len(lines)), generator.choice([b"", *lines, b"\xff", b"\0"])
        with suppress(ValueError):
            read_keywords(b"".join([*lines[:at], data, *lines[at + 1 :]]))
            read += 1
    assert 0 < read < 500


def test_tags_added_to_text_use_its_separator_and_come_out_with_no_trace():
    generator = random.Random(2)
    for _ in range(1000):
        separator = generator.choice([", ", ",", "; ", ";", "|", "\n", "\r\n"])
        own = generator.sample(WORDS, generator.randint(2, 4))
        own += generator.sample([";)", ";d", "|_|"], generator.randint(0, 1) * (separator == ", "))
        start, end = generator.choice(["", "\ufeff"]), generator.choice(["", "\n", "\r\n", " "])
        generator.shuffle(own)
        original, tags = start + separator.join(own) + end, generator.sample(WORDS, 3)
        text, added = text_sidecar.with_added(original, tags)
        assert text == start + separator.join(own + added) + end
        assert set(map(tag_key, own + added)) == set(map(tag_key, own + tags))
        assert text_sidecar.without_added(text, set(map(tag_key, added))) == original
