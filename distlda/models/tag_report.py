"""What a model's record says of its tags: which ones a person should not rely on, and why."""

from typing import Any

import numpy as np

from distlda.models.vocabulary import Vocabulary

# With fewer examples than this, a tag is thin.
ENOUGH_EXAMPLES = 5


def describe_tags(
    report: dict[str, Any], vocabulary: Vocabulary, reads_names: bool
) -> dict[str, Any]:
    """Training's `report`, with lists of tags in place of its lists of columns."""
    report, examples = dict(report), vocabulary.images

    def columns(key: str) -> np.ndarray:
        return np.isin(np.arange(len(examples)), report.pop(key, []))

    unlearnt, doubted, missed = columns("unlearnt"), columns("doubted_names"), columns("missed")
    is_judged = "held_out" in report
    kinds = {
        "uncalibrated_tags": ~unlearnt & ((examples == 0) | (not is_judged)),
        "thin_tags": ~unlearnt & (examples > 0) & (examples < ENOUGH_EXAMPLES),
        "missed_tags": ~unlearnt & missed,
        "tags_without_counter_examples": unlearnt & (examples > 0),
        "tags_without_evidence": unlearnt & (examples == 0),
        "doubted_names": doubted,
    }
    named = {key: [vocabulary.tags[at] for at in np.flatnonzero(on)] for key, on in kinds.items()}
    return report | {"reads_names": reads_names} | named
