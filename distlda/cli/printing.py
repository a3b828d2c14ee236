"""A step's summary, for people."""

from collections.abc import Iterator, Sequence
from typing import Any

from distlda.cli.training_report import training_lines

LIST_ITEMS_SHOWN = 12
Summary = dict[str, Any]


def describe(summary: Summary) -> str:
    if "command" in summary:
        lines = {
            "search": _search,
            "review": _review,
            "export": _export,
            "prune": _prune,
            "rollback": _rollback,
        }.get(summary["command"], _step)(summary)
    elif "kind" in summary:
        lines = _info(summary)
    else:
        return "\n".join(map(describe, summary.get("steps", summary.values())))
    # A tag or a file name must not be able to steer the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _step(summary: Summary) -> Iterator[str]:
    if "failed" not in summary:
        return
    counts = "{images:,} images ({computed:,} encoded, {reused:,} reused, {failed:,} failed)"
    yield f"{summary['command']}: {counts.format(**summary)} in {summary['seconds']['total']:.1f} s"
    if "confusion" in summary:
        yield from _classes(summary)
    for key, line in _LINES[2 * ("confusion" in summary) :]:
        if summary.get(key) is not None:
            yield "  " + line.format(**summary)
    if "method" in summary:
        yield from (f"  {line}" for line in training_lines(summary))
    for tag in summary.get("moved_tags", ())[:LIST_ITEMS_SHOWN]:
        rates, when = summary["tag_rates"][tag], _BEFORE[summary["rates_before"]]
        yield (
            f"  {tag} is on "
            + "{now:.1%} of those scored, and {before:.1%} ".format(**rates)
            + when
        )
    if "groups" in summary:
        yield from _duplicates(summary["groups"])
    if summary.get("comparison"):
        yield from _comparison(summary["comparison"])
    for key, columns in _TABLES.items():
        yield from _table(summary.get(key, ()), columns)
    if "best" in summary:
        yield f"  best: {summary['best']['method']} {_flat(summary['best']['settings'])}"
    if "output" in summary:
        yield f"  wrote {summary['output']}"
    if summary["failed"] and summary["failures"]:
        yield f"  failures are listed in {summary['failures']}"


_LINES = (
    (
        "f1",
        "five tags an image: precision {precision:.3f}, recall {recall:.3f}, "
        "F1 {f1:.3f}, N+ {n_plus}",
    ),
    ("f1", "mAP {map:.3f}; micro-F1 {micro_f1:.3f} at the threshold {threshold:.2f}"),
    ("f1", "calibration error {calibration_error:.3f}"),
    ("scored", "{scored:,} scored; {added:,} tags added and {removed:,} removed"),
    ("without_tags", "{given:,} tags in all; images with none: {without_tags:,}"),
    (
        "unlikeness",
        "images unlike the training images: {unusual:,}; too strange for confident tags: "
        "{doubted:,}",
    ),
    ("report", "wrote {report}"),
)
_BEFORE = {"result": "in the run before", "training": "in training"}
_TABLES = {
    "candidates": ("method", "settings", "accuracy", "f1", "map", "micro_f1"),
    "rows": (
        "method",
        "descriptor",
        "settings",
        "f1",
        "map",
        "n_plus",
        "train_seconds",
        "annotate_seconds",
    ),
}


def _classes(summary: Summary) -> Iterator[str]:
    """The confusion matrix, or of many classes the commonest mistakes."""
    yield "  one class an image: accuracy {accuracy:.3f}, F1 {f1:.3f}, mAP {map:.3f}".format(
        **summary
    )
    confusion = summary["confusion"]
    classes = sorted(set(confusion).union(*confusion.values()))
    if len(classes) <= LIST_ITEMS_SHOWN:
        columns = ["true \\ given", *classes]
        rows = [[true, *(row.get(c, 0) for c in classes)] for true, row in confusion.items()]
    else:
        columns = ["true", "given", "images"]
        rows = [[t, g, n] for t, row in confusion.items() for g, n in row.items() if t != g]
        rows = sorted(rows, key=lambda row: -row[2])[:LIST_ITEMS_SHOWN]
    yield from _table([dict(zip(columns, row, strict=True)) for row in rows], columns)


def _table(rows: Sequence[Summary], columns: Sequence[str]) -> Iterator[str]:
    if not rows:
        return
    cells = [columns, *([_flat(row[name], ".3f") for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _search(summary: Summary) -> Iterator[str]:
    for found in summary["results"]:
        tags = f"  ({', '.join(found['tags'])})" if found.get("tags") else ""
        yield f"{found['score']:.3f}  {found['image']}{tags}"


def _review(summary: Summary) -> Iterator[str]:
    yield "review: {shown:,} of {suggestions:,} suggestions, for {tags:,} tags".format(**summary)
    if summary["near_misses"]:
        yield f"  and {summary['near_misses']:,} near misses, for tags that have few suggestions"
    yield f"  wrote {summary['output']}; open it in a browser"


def _export(summary: Summary) -> Iterator[str]:
    for change in summary.get("changes", ()):
        yield f"would be {change['action']}: {change['sidecar']}  {', '.join(change['tags'])}"
    counts = (
        "{created:,} created, {updated:,} updated, {removed:,} removed, {unchanged:,} unchanged"
    )
    yield f"export{' (dry run)' * summary['dry_run']}: sidecars {counts.format(**summary)}"


def _prune(summary: Summary) -> Iterator[str]:
    dropped = "would drop" if summary["dry_run"] else "dropped"
    yield f"prune: {dropped} " + "the features of {dropped:,} images; {kept:,} stay".format(
        **summary
    )
    yield from (f"  gone: {source}" for source in summary["forgotten"])


def _duplicates(groups: Sequence[Summary]) -> Iterator[str]:
    for group in groups:
        yield f"  {len(group['images']):,} {'exact' if group['exact'] else 'near'} copies:"
        yield from (f"    {name}" for name in group["images"])
    yield f"  groups of copies: {len(groups):,}"


def _rollback(summary: Summary) -> Iterator[str]:
    yield "rollback: the model {model} of {created} is live again".format(**summary)
    yield "  in place of {replaced}, which another rollback would bring back".format(**summary)


def _comparison(found: Summary) -> Iterator[str]:
    where = f"on {found['source']}" if "source" in found else "held out"
    yield f"  mAP {where}: {found['map']:.3f}, and the model before had {found['live_map']:.3f}"
    if "interval" in found:
        yield "  change {change:+.3f}, from {0:+.3f} to {1:+.3f}".format(
            *found["interval"], **found
        )
        fallen = [row for row in found["by_tag"] if row["interval"][1] < 0][:LIST_ITEMS_SHOWN]
        yield from _table(fallen, ("tag", "images", "live_ap", "ap", "interval"))


def _info(summary: Summary) -> Iterator[str]:
    for name, value in summary.items():
        if name == "topics":
            yield "topics:"
            for topic in value:
                best = ", ".join(topic.get("tags") or topic["words"])
                yield f"  {topic['topic']} ({topic['share']:.1%}): {best}"
        elif isinstance(value, dict):
            yield f"{name}:"
            yield from (f"  {key}: {_flat(item)}" for key, item in value.items())
        else:
            yield f"{name}: {_flat(value)}"


def _flat(value: Any, digits: str = ".6g") -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_flat(item)}" for name, item in value.items())
    if isinstance(value, list):
        more = f", ... ({len(value):,} in all)" if len(value) > LIST_ITEMS_SHOWN else ""
        return ", ".join(_flat(item, digits) for item in value[:LIST_ITEMS_SHOWN]) + more
    return format(value, digits) if isinstance(value, float) else str(value)
