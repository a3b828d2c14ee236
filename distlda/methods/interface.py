"""What a method offers to training and to scoring.

A method is of one of three kinds, by how its model comes from the images: `DirectMethod`,
`EmMethod` or `Blend`. Each hook is a plain function of arrays, and may run on any worker.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from distlda.methods.data import Examples, Rows, Size
from distlda.methods.settings import MethodSettings
from distlda.storage.arrays import Arrays, Dimensions
from distlda.storage.blocks import Block

if TYPE_CHECKING:
    from distlda.engine.em import Steps

Input = Literal["vector", "counts"]
Model = dict[str, Arrays]  # groups of arrays by name, as they are saved
Scorer = Callable[[Block], np.ndarray]  # features to float32 scores (items, tags), like log-odds
Trial = Callable[[Any], np.ndarray]  # settings to the scores of some held-out images


class Topics(NamedTuple):
    share: np.ndarray  # (K,) of the training set
    weights: np.ndarray  # (K, tags); or (K, codewords), for a method that uses no tags
    of_items: Callable[[Block], np.ndarray]  # (items, K): how well each topic fits


class Method:
    Settings: ClassVar[type[MethodSettings]]
    DIMENSIONS: ClassVar[Dimensions]  # of each array of the model
    INPUT: ClassVar[Input] = "vector"
    USES_TAGS: ClassVar[bool] = True
    # Whether it can score a tag by its name, and so needs no example of it.
    READS_NAMES: ClassVar[bool] = False
    # Where no image can be held out, scores count as log-odds and this is the threshold.
    THRESHOLD: ClassVar[float] = 0.1

    def candidates(self, size: Size, settings: Any) -> list[Any]:
        """The settings from which searches start, simplest first. Raises if the set is too big."""
        return [settings]

    def open_settings(self, settings: Any) -> Sequence[str]:
        """The names of the settings that a search may move."""
        return settings.left_open()

    def search_start(self, size: Size, settings: Any) -> Any:
        """Open settings set to where their search starts, if that depends on the set."""
        return settings

    def while_searching(self, settings: Any) -> Any:
        """The settings that a search tries in place of these, if these are too slow."""
        return settings

    def prepare(self, examples: Examples, settings: Any) -> Any:
        """Work on the features alone, which all candidates and folds share."""

    def make_trial(
        self, examples: Examples, prepared: Any, fit: np.ndarray, judge: np.ndarray, settings: Any
    ) -> Trial:
        """A function that learns from the rows in the mask `fit`, and scores those in `judge`."""
        raise NotImplementedError

    def peak_bytes(self, size: Size, settings: Any) -> int | None:
        """About the most that one of its tasks holds, beside the sample. None if not known."""
        return None

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        raise NotImplementedError

    def make_topics(self, model: Model, settings: Any) -> Topics | None:
        return None


class DirectMethod(Method):
    """Solved without iterating: in one task, or from sums over the images if they are many."""

    GROUP: ClassVar[str]  # the name of the model's one group
    SUMS: ClassVar[int]  # how many arrays `statistics` gives
    # Whether its one fit also gives held-out scores. See `solve_and_judge`.
    LEAVES_ONE_OUT: ClassVar[bool] = False

    def needs_no_search(self, examples: Examples) -> bool:
        """With `LEAVES_ONE_OUT` and names: whether the settings' starting values will do."""
        return False

    def is_direct(self, size: Size, settings: Any) -> bool:
        """Whether one task may `solve` for all the images. If not, the three steps below run."""
        return True

    def solve(self, examples: Examples, size: Size, settings: Any) -> Arrays:
        raise NotImplementedError

    def solve_and_judge(
        self, examples: Examples, size: Size, settings: Any
    ) -> tuple[Arrays, np.ndarray]:
        """With `LEAVES_ONE_OUT`: the model, and each row's scores without its family."""
        raise NotImplementedError

    def start(self, examples: Examples, size: Size, settings: Any) -> Arrays:
        """The arrays that the sample alone settles."""
        raise NotImplementedError

    def statistics(self, start: Arrays, rows: Rows, settings: Any) -> list[np.ndarray]:
        """Float64 arrays that add up over rows."""
        raise NotImplementedError

    def update(
        self, start: Arrays, seen: Examples, sums: list[np.ndarray], size: Size, settings: Any
    ) -> Arrays:
        """The model of all the rows behind these statistics, of which `seen` holds some."""
        raise NotImplementedError

    def describe(self, arrays: Arrays) -> dict[str, Any]:
        """What training's report is to say of a model that reads names."""
        return {}


class UntaggedSteps(Protocol):
    """One EM pass over images whose tags are hidden. It adds the group "untagged" to a model."""

    columns: ClassVar[int]  # how many arrays `expect` gives

    def start(self, model: Model, untagged: Rows) -> Any:
        """What `expect` needs, from the model of the tagged images and a sample of the others."""

    def expect(self, start: Any, rows: Rows) -> list[np.ndarray]: ...

    def maximise(self, *sums: np.ndarray) -> Arrays: ...


class EmMethod(Method):
    """Its settings include `topics` and `iterations`, and `keep` if it uses tags."""

    # The settings that only scoring reads, which can be searched again on a finished model.
    SCORING_SETTINGS: ClassVar[tuple[str, ...]] = ()
    CONVERGED: ClassVar[float] = 1e-5  # the objective's relative change

    def most_iterations(self, settings: Any) -> int:
        # With one topic nothing is hidden, and every iteration gives the same model.
        return 12 if settings.topics > 1 else 1

    def start(
        self, examples: Examples, size: Size, prepared: Any, fit: np.ndarray, settings: Any
    ) -> Model:
        """From the rows in `fit`: EM's seed as the group "shared", and any that stay fixed."""
        raise NotImplementedError

    def steps(self, size: Size, settings: Any) -> "Steps":
        raise NotImplementedError

    def partition_rows(self, size: Size, settings: Any, slots: int) -> int:
        """How many images one E-step task may take."""
        raise NotImplementedError

    def refits(self, given: Any, settings: Any) -> list[Any]:
        """Settings for the M-step, to choose from once there are far more images than a sample."""
        return [settings]

    def transform(self, rows: Rows, fixed: Model) -> Rows:
        """The rows as the steps take them."""
        return rows

    def make_scoring_trial(
        self, fixed: Model, assembled: Any, features: Block, settings: Any
    ) -> Trial:
        """A function that scores the features by a model from `Steps.assemble`."""
        raise NotImplementedError

    def cheaper_scorings(self, settings: Any) -> list[Any]:
        """Settings that score the same model faster and perhaps less well, the fastest first."""
        return []

    def untagged_steps(self, settings: Any) -> UntaggedSteps | None:
        return None


class Blend(Method):
    """Two methods, each calibrated, whose log-odds are mixed. `blend` is the second's weight."""

    MEMBERS: ClassVar[dict[str, Method]]
    BLENDS: ClassVar[tuple[float, ...]]  # the weights to choose from, the usual one first

    def member_settings(self, member: Method, settings: Any) -> Any:
        return member.Settings.taken_from(settings)

    def peak_bytes(self, size: Size, settings: Any) -> int | None:
        members = self.MEMBERS.values()
        return max(
            one.peak_bytes(size, self.member_settings(one, settings)) or 0 for one in members
        )

    def may_skip_second(self, settings: Any, size: Size) -> bool:
        """Whether the first member may stand alone, if the second is far behind on the sample."""
        return False

    def needs_first(self, settings: Any, size: Size, report: dict[str, Any]) -> bool:
        """Whether the first member is worth training, given the report of the second."""
        return True
