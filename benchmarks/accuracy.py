"""csGM-LDA on the test splits, and what K and EM add to it."""

from benchmarks.harness import arguments, command, feature_stores, fresh, report, settings

VARIANTS = {
    "defaults": {},
    "K = 1": {"topics": 1},
    "K = 64, k-means start": {"topics": 64, "iterations": 0},
    "K = 64, best iteration": {"topics": 64},
    "K = 64, 30 iterations, last kept": {"topics": 64, "iterations": 30, "keep": "last"},
    "K = 64, Monte Carlo": {"topics": 64, "scoring": "monte-carlo"},
}

if __name__ == "__main__":
    found = arguments(__doc__)
    for name in ("corel5k", "mirflickr"):
        train, test = feature_stores(found, name)
        for variant, values in VARIANTS.items():
            model = fresh(found.work / "accuracy-model")
            trained = command("train", train, model, "--method", "csgm-lda", *settings(**values))
            judged = command("evaluate", model, test)
            report(
                f"{name}: {variant}",
                **{key: judged[key] for key in ("f1", "map", "n_plus", "micro_f1")},
                topics=trained["settings"]["topics"],
                kept_iteration=trained["kept_iteration"],
                train_seconds=trained["wall"],
            )
