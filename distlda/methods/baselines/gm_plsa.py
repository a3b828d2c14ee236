"""GM-pLSA (Li et al.): GM-LDA with no prior on theta, whose topics come from the regions alone."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from distlda.methods.baselines.gm_lda import GmLda, GmLdaSteps, RegionSettings
from distlda.methods.baselines.plsa import NO_PRIOR
from distlda.methods.corr_lda.inference import Posterior, infer
from distlda.methods.data import Rows
from distlda.storage.arrays import Arrays


class Settings(RegionSettings):
    SEARCHED: ClassVar = {
        "temperature": (40.0, 1.7),
        "folding_rounds": (4, 2.0),
        "tag_smoothing": (0.01, 4.0),
        "rarity": (0.15, 1.7),
    }

    folding_rounds: int | None = Field(
        None, ge=1, description="Rounds of inference for a new item's topic shares."
    )


class GmPlsaSteps(GmLdaSteps):
    def first_alpha(self) -> float:
        return NO_PRIOR

    def next_alpha(self, alpha: np.ndarray, mean_log_theta: np.ndarray) -> np.ndarray:
        return alpha

    def explain(self, model: Arrays, rows: Rows) -> tuple[Posterior, float]:
        bags, table, scale = self.densities(model, rows.features, 1.0)
        alpha = model["alpha"]
        regions = infer(bags, table, alpha, sums=True, point=True)
        # One round leaves theta as the regions made it.
        uses = rows.tags.astype(np.float32)
        tags = infer(
            uses, model["beta"], alpha, rounds=1, warm_gamma=regions.gamma, sums=True, point=True
        )
        sums = np.vstack([regions.word_sums, tags.word_sums])
        return regions._replace(word_sums=sums, bounds=regions.bounds + tags.bounds), scale

    def fold_in(self, model: Arrays, bags: csr_array, table: np.ndarray) -> np.ndarray:
        alpha, rounds = model["alpha"], self.settings.value("folding_rounds")
        return infer(bags, table, alpha, point=True, rounds=rounds).shares(alpha)


class GmPlsa(GmLda):
    Settings = Settings
    Steps = GmPlsaSteps


METHOD = GmPlsa()
