"""The lines with which `train` ends: how good the model is, and which tags not to rely on."""

from collections.abc import Iterator
from typing import Any

TAGS_SHOWN = 8
# With fewer held-out images than this, the figures can be far off.
ENOUGH_IMAGES = 200

_LISTS = {
    "held_back": "Not learnt from the pictures, so not given; --tags brings one back",
    "uncalibrated_tags": "Not calibrated on examples, so the scores only rank images",
    "thin_tags": "Fewer than five examples; tag more images",
    "missed_tags": "Never found on a held-out image; check the examples, or tag more images",
    "doubted_names": "The name says little about the examples; --tags-file takes a description",
    "tags_without_counter_examples": "Not learnt, because nearly every tagged image has it",
    "tags_without_evidence": "Not learnt, because it has no example and names were not read",
}


def training_lines(summary: dict[str, Any]) -> Iterator[str]:
    if "reads_names" not in summary:  # a method that learns no tags
        yield f"{summary['method']}, {summary['tags']:,} topics"
        return
    held_out = summary.get("held_out", {})
    sources = "their examples"
    if summary["reads_names"]:
        sources = "their names and examples" if held_out else "their names"
    yield f"{summary['method']}, {_count(summary['tags'], 'tag')}, learnt from {sources}"
    if summary.get("exclusive"):
        yield "The tags are exclusive classes, so each image gets one. If it may have several, or"
        yield "  none, train with --exclusive no."
    if "micro_precision" in held_out:
        yield from _quality(held_out)
    else:
        yield "No tagged image could be held out, so how good the model is was not measured."
    yield from _labels(summary)
    everything = "To fit every image, add --set all_images=true."
    if images := summary.get("stopped_at_images"):
        yield f"A fit stopped at {images:,} images, since more added no accuracy. {everything}"
    if member := summary.get("skipped_member"):
        yield f"{member} was not fitted, since it was far behind on a sample. {everything}"
    for key, heading in _LISTS.items():
        # Advice on a tag that is held back would only confuse.
        hidden = set() if key == "held_back" else set(summary["held_back"])
        if tags := [tag for tag in summary[key] if tag not in hidden]:
            more = f" and {len(tags) - TAGS_SHOWN:,} more" if len(tags) > TAGS_SHOWN else ""
            yield f"{heading} ({_count(len(tags), 'tag')}): {', '.join(tags[:TAGS_SHOWN])}{more}"


def _quality(held_out: dict[str, float]) -> Iterator[str]:
    images = _count(int(held_out["images"]), "tagged image")
    yield f"On {images}, each held out from the fit that scored it:"
    yield (
        f"  {held_out['micro_precision']:.0%} of the tags that it gave were right, "
        f"and it found {held_out['micro_recall']:.0%} of the tags that people gave."
    )
    yield f"  mAP {held_out['map']:.2f}, where 1 means that each tag's own images all rank first."
    if held_out["images"] < ENOUGH_IMAGES:
        yield "  With so few images these figures are rough, and tend to be too high."


def _labels(summary: dict[str, Any]) -> Iterator[str]:
    if kept_out := summary.get("holdout"):
        figures = "mAP {map:.2f}, micro-F1 {micro_f1:.2f}".format(**kept_out)
        yield f"On {_count(kept_out['images'], 'image')} that --holdout kept out: {figures}."
    if summary["verdicts"]:
        yield f"It learnt from {_count(summary['verdicts'], 'verdict')} as well."
    if summary["labels"] == "incomplete":
        yield (
            f"The labels were taken as incomplete, and {summary.get('filled_in', 0):,} were filled "
            "in. The figures above count a true tag that nobody typed as wrong."
        )
    elif summary.get("labels_look_incomplete"):
        yield (
            "Many images lack a tag that the model is sure of. If people left out tags that are "
            "true, train with --labels incomplete."
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
