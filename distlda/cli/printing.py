"""A step's summary, for people."""

from typing import Any

LIST_ITEMS_SHOWN = 12


def describe(summary: dict[str, Any]) -> str:
    if "command" in summary:
        return _step(summary)
    if "kind" in summary:
        return "\n".join(f"{name}: {_value(value)}" for name, value in summary.items())
    return "\n".join(map(_step, summary.get("steps", summary.values())))


def _step(summary: dict[str, Any]) -> str:
    command = summary["command"]
    counts = "{images:,} images ({computed:,} encoded, {reused:,} reused, {failed:,} failed)"
    lines = [f"{command}: {counts.format(**summary)} in {summary['seconds']['total']:.1f} s"]
    if "f1" in summary:
        lines += [
            "  five tags an image: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}, "
            "N+ {n_plus}".format(**summary),
            "  mAP {map:.3f}; micro-F1 {micro_f1:.3f} at the threshold {threshold:.2f}".format(
                **summary
            ),
        ]
    if "method" in summary:
        lines.append("  {method}, {tags:,} tags".format(**summary))
    if "output" in summary and summary["failed"] < summary["images"]:
        lines.append(f"  wrote {summary['output']}")
    if summary["failed"] and summary["failures"]:
        lines.append(f"  failures are listed in {summary['failures']}")
    return "\n".join(lines)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "".join(f"\n  {name}: {_flat(item)}" for name, item in value.items())
    return _flat(value)


def _flat(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_flat(item)}" for name, item in value.items())
    if isinstance(value, list):
        more = f", ... ({len(value):,} in all)" if len(value) > LIST_ITEMS_SHOWN else ""
        return ", ".join(map(_flat, value[:LIST_ITEMS_SHOWN])) + more
    return f"{value:.6g}" if isinstance(value, float) else str(value)
