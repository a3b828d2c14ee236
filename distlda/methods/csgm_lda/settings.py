"""csGM-LDA's settings. docs/methods.md explains each."""

from typing import ClassVar, Literal

from pydantic import Field

from distlda.methods.settings import MAX_TOPICS, MethodSettings

TEMPERATURES = ("temperature", "topic_temperature")
# Those that only scoring reads, so that changing them needs no new fit.
SCORING_SETTINGS = (*TEMPERATURES, "name_prior")


class Settings(MethodSettings):
    SEARCHED: ClassVar = {
        "temperature": (2.5, 1.4),
        "topic_temperature": (10.0, 1.7),
        "whitening_ridge": (0.3, 2.5),
        "name_prior": (25.0, 4.0),
        "mean_prior": (60.0, 4.0),
        "offset_prior": (3.0, 3.0),
        "variance_prior": (1000.0, 10.0),
        "tag_smoothing": (10.0, 4.0),
    }
    TUNED: ClassVar = {"topics": (1, 4, 16, 64)}

    topics: int | None = Field(
        None,
        ge=1,
        le=MAX_TOPICS,
        description="The number of topics, K. If None, it is chosen on held-out rows.",
    )
    iterations: int | None = Field(
        None,
        ge=0,
        description="Run exactly this many iterations. If None, EM ends when it stops gaining.",
    )
    keep: Literal["best", "last"] = Field(
        "best", description="Keep the iteration that is best on held-out rows, or the last."
    )
    shortlist: int = Field(
        8, ge=0, description="How many topics an image's E-step considers; 0 for all."
    )
    most_pairs: int | None = Field(
        None,
        ge=1,
        description="How many (tag, topic) pairs may have a Gaussian of their own. If None, as "
        "many as keep a pass's sums to 64 MB.",
    )
    alpha_cap: float = Field(
        0.01, ge=1e-5, description="The largest value of the Dirichlet prior on topic shares."
    )

    whiten: bool = Field(
        True, description="Whiten the features within topics. If false, only centre and scale them."
    )
    components: int = Field(
        768, ge=1, description="The most principal components to keep, when whitening."
    )
    whitening_ridge: float | None = Field(
        None, ge=0, description="Added to each variance before whitening, as a share of their mean."
    )

    mean_prior: float | None = Field(
        None,
        ge=0,
        description="How many images' weight draws a (tag, topic) mean toward its prior.",
    )
    offset_prior: float | None = Field(
        None, ge=0, description="How many images' weight draws a tag's offset toward zero."
    )
    variance_prior: float | None = Field(
        None, ge=0, description="How many images' weight draws a variance toward the pooled one."
    )
    variance_floor: float = Field(
        1.0, ge=1e-6, description="The smallest variance, after whitening."
    )
    tag_smoothing: float | None = Field(
        None, ge=0, description="The prior count added to a topic's tags."
    )

    name_prior: float | None = Field(
        None, gt=0, description="The number of a tag's examples at which its name counts half."
    )
    untagged_weight: float = Field(
        0.15, ge=0, description="The weight of what untagged images teach; 0 leaves them out."
    )

    scoring: Literal["odds", "monte-carlo"] = Field(
        "odds", description="Score each tag by its odds, or by the paper's Monte Carlo rule."
    )
    scored_pairs: int | None = Field(
        None,
        ge=0,
        description="How many (tag, topic) pairs are scored by their own Gaussian. If None, all, "
        "or on a large set as few as lose no held-out accuracy.",
    )
    samples: int = Field(
        64, ge=1, le=1024, description="Draws of topic shares, for Monte Carlo scoring."
    )
    temperature: float | None = Field(
        None, gt=0, description="Divides log-likelihoods in scoring. Larger is softer."
    )
    topic_temperature: float | None = Field(
        None, gt=0, description="Softens an image's posterior over topics in scoring."
    )
