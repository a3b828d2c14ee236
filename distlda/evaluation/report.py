"""One page that explains an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

from distlda.evaluation import metrics
from distlda.evaluation.findings import SURELY, SURELY_NOT, Finding
from distlda.evaluation.pages import line_chart, render


def report_page(
    model: Mapping[str, Any],
    summary: Mapping[str, Any],
    total: metrics.Tally,
    findings: Sequence[Finding],
    topics: Sequence[Mapping[str, Any]],
    thumbnails: Mapping[str, str],
) -> str:
    """`thumbnails` holds each image's JPEG in base 64."""
    return render(
        "report.html",
        model=model,
        summary=summary,
        tags=summary["by_tag"],
        charts=[_precision_and_recall(total), _calibration(total), *_training(model["training"])],
        findings=findings,
        topics=topics,
        thumbnails=thumbnails,
        sure=(SURELY, SURELY_NOT),
    )


def _precision_and_recall(total: metrics.Tally) -> str:
    given, right = total.bands[:2, ::-1].cumsum(axis=1)
    true = max(1, len(total.true_scores))
    points = [(r / true, r / g) for g, r in zip(given, right, strict=True) if g]
    points = [(0.0, precision) for _, precision in points[:1]] + points
    return line_chart(
        "Precision and recall", "recall", "precision", {"all tags": points}, unit=True
    )


def _calibration(total: metrics.Tally) -> str:
    points = [(s / n, r / n) for n, r, s in metrics.reliability(total).T if n]
    lines = {"this model": points, "ideal": [(0.0, 0.0), (1.0, 1.0)]}
    return line_chart("Calibration", "score", "share that is right", lines, unit=True)


def _training(training: Mapping[str, Any]) -> list[str]:
    curves = {
        "objective": list(enumerate(training.get("objective", ()), 1)),
        "held-out accuracy": list(enumerate(training.get("held_out_accuracy", ()))),
    }
    return [
        line_chart(f"Training: {name}", "EM iteration", name, {name: points})
        for name, points in curves.items()
        if len(points) > 1
    ]
