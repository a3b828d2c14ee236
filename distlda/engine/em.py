"""The one EM loop. A method supplies its E-step and M-step, and the loop maps, adds and saves.

A model is one shared group of arrays, and a group for each range of tags. A range's statistics are
reduced and maximised on their own, so no task ever holds all those of a large model.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from dask.delayed import Delayed

from distlda.engine.adding import add_up
from distlda.engine.checkpoints import Checkpoints, Groups
from distlda.engine.engine import Engine
from distlda.engine.progress import log, progress
from distlda.engine.sums import Sums, add_sums
from distlda.engine.tasks import task
from distlda.storage.arrays import Arrays

RANGE_BYTES = 128 * 2**20
PATIENCE = 2
# Held-out accuracy is noisy, and a later iteration must beat the best by more than this.
MARGIN = 1e-3


class Steps(Protocol):
    @property
    def ranges(self) -> int: ...

    def assemble(self, *groups: Arrays) -> Any:
        """The model as the E-step wants it, from the shared group and each range's."""

    def expect(self, model: Any, rows: Any) -> list[Sums]:
        """One partition's shared statistics, and then each range's."""

    def maximise_shared(self, sums: Sums, earlier: Arrays) -> Arrays: ...

    def maximise_range(self, sums: Sums, shared: Arrays, index: int) -> Arrays: ...

    def objective(self, sums: Sums) -> float:
        """Per row, for the model that the E-step used, from the shared statistics."""


@dataclass(frozen=True)
class Schedule:
    iterations: int
    stop_early: bool
    # A model's accuracy on held-out rows. Without it, the last iteration is kept.
    judge: Callable[[Delayed], Delayed] | None = None
    converged: float = 1e-5  # the objective's relative change


class Outcome(NamedTuple):
    best: Groups
    before_best: Groups  # from which a pass gives `best`
    report: dict[str, Any]


def total_bytes(steps: Steps) -> int:
    """Each range's sums are about `RANGE_BYTES`. If there is only one, it may be far smaller."""
    return steps.ranges * RANGE_BYTES if steps.ranges > 1 else 0


def maximise(steps: Steps, totals: Sequence[Delayed], earlier: Groups) -> Groups:
    shared = task(steps.maximise_shared, totals[0], earlier["shared"])
    # Saved models have always called a range of tags a block.
    ranges = {
        f"block-{index}": task(steps.maximise_range, sums, shared, index=index)
        for index, sums in enumerate(totals[1:])
    }
    return {"shared": shared, **ranges}


def iterate(
    engine: Engine, steps: Steps, groups: Groups, partitions: Sequence[Delayed]
) -> tuple[Groups, Delayed]:
    """One E-step, run now, and the tasks for its M-step and its objective."""
    (model,) = engine.persist(task(steps.assemble, *groups.values()))
    adding = (1 + steps.ranges, "E-step", add_sums, total_bytes(steps))
    totals = engine.persist(*add_up(engine, steps.expect, [model], partitions, *adding))
    return maximise(steps, totals, groups), task(steps.objective, totals[0])


def run_em(
    engine: Engine,
    steps: Steps,
    checkpoints: Checkpoints,
    seed: str,
    fit_rows: Sequence[Delayed],
    schedule: Schedule,
) -> Outcome:
    """Run EM from the saved model `seed`, or from where a killed run had got to.

    Pass 0 turns the seed into the start, and each later pass is an iteration.
    """
    fresh: dict[str, Any] = {"latest": seed, "best": seed, "before_best": seed, "kept": 0}
    fresh |= {"objective": [], "accuracy": [], "seconds": []}
    state: dict[str, Any] = checkpoints.state.get("em", fresh)
    if state["objective"]:
        log.info("Resuming EM after iteration %d.", len(state["objective"]) - 1)
    with progress("EM", schedule.iterations + 1 - len(state["objective"]), "passes") as advance:
        while not _finished(state, schedule):
            earlier = {state["latest"], state["best"], state["before_best"]}
            state = _run_pass(engine, steps, checkpoints, fit_rows, schedule, state)
            checkpoints.commit(drop=earlier - {state["best"], state["before_best"]}, em=state)
            advance(1)
    report = {
        "objective": state["objective"][1:],
        "iteration_seconds": state["seconds"][1:],
        "held_out_accuracy": state["accuracy"],  # of the start, and then of each iteration
        "kept_iteration": state["kept"],
    }
    return Outcome(checkpoints.load(state["best"]), checkpoints.load(state["before_best"]), report)


def _run_pass(
    engine: Engine,
    steps: Steps,
    checkpoints: Checkpoints,
    rows: Sequence[Delayed],
    schedule: Schedule,
    state: dict[str, Any],
) -> dict[str, Any]:
    number, started = len(state["objective"]), time.monotonic()
    groups, objective = iterate(engine, steps, checkpoints.load(state["latest"]), rows)
    latest = checkpoints.save(groups)
    measures = [objective]
    if schedule.judge is not None:
        measures.append(schedule.judge(task(steps.assemble, *checkpoints.load(latest).values())))
    value, *accuracy = engine.compute(*measures)
    held_out = f", held-out accuracy {accuracy[0]:.4f}" if accuracy else ""
    log.debug(
        "%s: objective %.4f%s", f"EM iteration {number}" if number else "Start", value, held_out
    )
    if number == 0 or not accuracy or accuracy[0] > state["accuracy"][state["kept"]] + MARGIN:
        state = state | {"kept": number, "best": latest, "before_best": state["latest"]}
    return state | {
        "latest": latest,
        "objective": [*state["objective"], value],
        "accuracy": [*state["accuracy"], *accuracy],
        "seconds": [*state["seconds"], round(time.monotonic() - started, 3)],
    }


def _finished(state: dict[str, Any], schedule: Schedule) -> bool:
    objective = state["objective"][1:]
    if not state["objective"]:
        return False
    if len(objective) >= schedule.iterations:
        return True
    settled = len(objective) > 1 and abs(objective[-1] - objective[-2]) < schedule.converged * abs(
        objective[-1]
    )
    return schedule.stop_early and (settled or len(objective) - state["kept"] >= PATIENCE)
