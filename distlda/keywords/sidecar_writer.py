"""Adding tags to one folder's sidecars, with a journal from which they can be taken back."""

import base64
import functools
import hashlib
import json
import operator
import re
import unicodedata
import zlib
from typing import Any

from distlda.errors import DistldaError, UnreachableError
from distlda.keywords import xmp
from distlda.keywords.sidecars import (
    JOURNAL,
    JOURNAL_FORMAT,
    MAX_SIDECAR_BYTES,
    SUFFIXES,
    embedded_keywords,
    read_journal,
    stem_of,
    without_added,
)
from distlda.sources.listing import RAW_SUFFIXES
from distlda.sources.tags import tag_key
from distlda.sources.text import decode_text
from distlda.storage import files
from distlda.storage.files import suffix_of


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()[:32]


def _pack(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(zlib.compress(data)).decode()


def _unpack(text: str | None) -> bytes | None:
    return None if text is None else zlib.decompress(base64.b64decode(text))


def _folded(name: str) -> str:
    """Names that are one file on Windows or macOS."""
    return unicodedata.normalize("NFC", name).casefold()


class SidecarFolder:
    """`owner` names the result whose tags these are. Plan first, then `apply`.

    A journal's entry has the `added` tags, the `original` bytes, and the digest of what was
    `written`. While a sidecar is as written, undoing it gives back the original exactly.
    """

    def __init__(self, url: str, owner: str, images_here: bool) -> None:
        self.url, self._owner, self._images_here = url, owner, images_here
        self._found = files.entries(url)
        self._spelt = {_folded(name): name for name in self._found}
        self._journal: dict[str, Any] = {}
        if JOURNAL in self._found:
            self._journal = read_journal(files.read(f"{url}/{JOURNAL}"), f"{url}/{JOURNAL}")
        self._entries: dict[str, Any] = {}
        self._contents: dict[str, bytes | None] = {}
        self.changes: list[dict[str, Any]] = []
        self.problems: list[str] = []

    def plan(self, tags: dict[str, list[str]], kind: str, naming: str | None) -> None:
        sharing: dict[str, set[str]] = {}
        for name in {*tags, *self._found}:
            # A video or a Photoshop file has a sidecar too.
            if name in tags or suffix_of(name) not in (*SUFFIXES, ".json", ""):
                sharing.setdefault(_folded(stem_of(name)), set()).add(
                    unicodedata.normalize("NFC", name)
                )
        wanted: dict[str, tuple[str, list[str]]] = {}
        for image, own in tags.items():
            if self._images_here and _folded(image) not in self._spelt:
                self.problems.append(f"{self.url}/{image}: there is no such file. Use --to FOLDER.")
                continue
            image = image if image in self._found else self._spelt.get(_folded(image), image)
            alone = len(sharing[_folded(stem_of(image))]) == 1
            wanted[self._sidecar_name(image, kind, naming, alone, sharing)] = (image, own)
        stale = [name for name in self._own_sidecars() if suffix_of(name) == f".{kind}"]
        self._plan_all(dict.fromkeys(stale, ("", [])) | wanted)

    def plan_undo(self) -> None:
        self._plan_all(dict.fromkeys(self._own_sidecars(), ("", [])))

    def _own_sidecars(self) -> list[str]:
        return [
            name
            for name, entry in self._journal.items()
            if entry["owner"] == self._owner and "/" not in name and suffix_of(name) in SUFFIXES
        ]

    def _sidecar_name(
        self, image: str, kind: str, naming: str | None, alone: bool, sharing: dict[str, set[str]]
    ) -> str:
        names = {"full": f"{image}.{kind}", "stem": f"{stem_of(image)}.{kind}"}
        # By custom, the short name of a RAW and a JPEG of one shot is the RAW's.
        raws = [n for n in sharing[_folded(stem_of(image))] if suffix_of(n) in RAW_SUFFIXES]
        is_other_image = suffix_of(stem_of(image)) and _folded(stem_of(image)) in self._spelt
        if (not alone and raws != [image]) or is_other_image:
            del names["stem"]
        present = [form for form, name in names.items() if _folded(name) in self._spelt]
        usual = "full" if kind == "xmp" else "stem"
        name = names.get(naming or next(iter(present), usual), names["full"])
        other = self._spelt.get(_folded(name), name)
        return other if stem_of(other) == stem_of(name) else name

    def _plan_all(self, wanted: dict[str, tuple[str, list[str]]]) -> None:
        def plan_one(name: str) -> str | None:
            try:
                self._plan_one(name, *wanted[name])
            except UnreachableError:
                raise
            except (ValueError, OSError, DistldaError) as error:
                return f"{self.url}/{name}, which is left as it is: {error}"
            return None

        self.problems += filter(None, files.concurrently(plan_one, sorted(wanted)))
        self.changes.sort(key=lambda change: change["sidecar"])

    def _plan_one(self, name: str, image: str, tags: list[str]) -> None:
        url, entry, found = f"{self.url}/{name}", self._journal.get(name), self._found.get(name)
        if found and (found.get("islink") or found["type"] != "file"):
            raise ValueError("it is a link or a folder")
        if found and found["size"] > MAX_SIDECAR_BYTES:
            raise ValueError(f"it is past the limit of {MAX_SIDECAR_BYTES:,} bytes")
        current = original = files.read(url) if found else None
        is_xmp = suffix_of(name) == ".xmp"
        if entry and _digest(current) in entry["written"]:
            original = _unpack(entry["original"])
        elif current is not None and is_xmp and xmp.read_keywords(current).added:
            original, _ = xmp.set_added(current, [])
        elif current is not None and entry and not is_xmp:
            text = decode_text(current, "utf-8", url)
            original = without_added(text, set(map(tag_key, entry["added"]))).encode()

        content = original
        added: list[str] = []
        if tags and is_xmp:
            inherited = self._embedded(image) if original is None else []
            content, added = xmp.set_added(original, tags, inherited)
        elif tags:
            content, added = _add_to_text(decode_text(original or b"", "utf-8", url), tags)
        if not added:
            content = original
        self._entries[name] = added and {
            "owner": self._owner,
            "added": added,
            "original": _pack(original),
            "written": [_digest(content)],
        }
        action = "created" if current is None else "removed" if content is None else "updated"
        if content == current:
            action = "unchanged"
        else:
            self._contents[name] = content
        self.changes.append({"sidecar": url, "action": action, "tags": added})

    def _embedded(self, image: str) -> list[str]:
        if not self._images_here:
            return []
        keywords = embedded_keywords(f"{self.url}/{image}")
        return [tag for tag in keywords.tags if tag not in keywords.added]

    def apply(self) -> None:
        """Until every sidecar is written, the journal holds both what was and what will be."""
        both = dict(self._journal)
        for name, entry in self._entries.items():
            if entry:
                old = both.get(name, {"added": [], "written": [], "original": entry["original"]})
                same_start = old["original"] == entry["original"]
                both[name] = entry | {
                    "added": [*dict.fromkeys(old["added"] + entry["added"])],
                    "written": entry["written"] + (old["written"] if same_start else []),
                }
        if self._contents:
            self._write_journal(both)
            files.concurrently(self._write, self._contents)
        final = {name: entry for name, entry in (self._journal | self._entries).items() if entry}
        if final != (both if self._contents else self._journal):
            self._write_journal(final)

    def _write(self, name: str) -> None:
        url, content = f"{self.url}/{name}", self._contents[name]
        if content is None:
            files.remove_file(url)
            return
        files.write(url, content, self._mode([name]))

    def _write_journal(self, sidecars: dict[str, Any]) -> None:
        url, journal = f"{self.url}/{JOURNAL}", {"format": JOURNAL_FORMAT, "sidecars": sidecars}
        if sidecars:
            files.write(url, json.dumps(journal).encode(), self._mode([JOURNAL, *sidecars]))
        else:
            files.remove_file(url)

    def _mode(self, names: list[str]) -> int | None:
        """What all of these allow. The journal holds their content, so it is as private as they."""
        modes = [self._found[n]["mode"] for n in names if "mode" in self._found.get(n, ())]
        return functools.reduce(operator.and_, modes, 0o777) if modes else None


def _add_to_text(text: str, tags: list[str]) -> tuple[bytes, list[str]]:
    """With the separator that the file already uses, and commas for a new one."""
    body = text.rstrip()
    used = re.search(r"; ?|\| ?", body) or re.search(r", ?|\r?\n", body)
    separator = used[0] if used else ", "

    def plain(tag: str) -> str:
        """A tag that held a separator would be read back as two, which nobody gave."""
        return " ".join(re.sub("[,;|\ufeff]", " ", tag).split())

    present = {
        tag_key(plain(piece)) for piece in (*re.split("[,;|\n]", body), *body.split(separator))
    }
    added = [tag for tag in dict.fromkeys(map(plain, tags)) if tag and tag_key(tag) not in present]
    joined = separator.join([body, *added] if body.lstrip("\ufeff") else added)
    return (joined + (text[len(body) :] if body else "\n")).encode(), added
