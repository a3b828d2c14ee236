import numpy as np
import pytest

from distlda.methods.csgm_lda.method import CsGmLda
from distlda.methods.registry import NAMES, find_method
from distlda.training import search
from distlda.training.search import climb
from tests.support.generated import as_rows, planted
from tests.support.training import train, training_set


@pytest.mark.parametrize("method", NAMES)
def test_a_search_that_always_gains_stays_within_the_settings_limits(method, monkeypatch):
    kind = find_method(method).Settings
    for sign in (-1, 1):
        monkeypatch.setattr("distlda.training.search.accuracy", lambda v, *_, s=sign: s * np.log(v))
        for name in kind.SEARCHED:
            found = climb(kind(), [name], lambda trial, n=name: trial.value(n), None, None)
            assert sign * (kind(**dict(found.settings)).value(name) - kind().value(name)) > 0


def watch_trials(monkeypatch, fail_at_topics=None):
    """Gives a set of each K and number of tags that is tried."""
    tried, make_trial = set(), CsGmLda.make_trial

    def watched(self, examples, prepared, fit, judge, settings):
        if settings.topics == fail_at_topics:
            raise ZeroDivisionError
        tried.add((settings.topics, examples.rows.tags.shape[1]))
        return make_trial(self, examples, prepared, fit, judge, settings)

    monkeypatch.setattr(CsGmLda, "make_trial", watched)
    return tried


def test_a_search_sees_few_tags_and_the_held_out_figures_cover_all(monkeypatch):
    features, tags, _ = planted(300, tags=30, width=60, topics=1)
    data = training_set(as_rows(features, tags))
    whole = train("csgm-lda", data, topics=1)[1].report["held_out"]
    monkeypatch.setattr(search, "SEARCHED_TAGS", 10)
    tried = watch_trials(monkeypatch)
    _, trained = train("csgm-lda", data, topics=1)
    assert tried == {(1, 10), (1, 30)}
    assert trained.report["held_out"]["n_plus"] > 10
    assert trained.report["held_out"]["map"] == pytest.approx(whole["map"], abs=0.02)


def test_a_stopped_search_keeps_the_candidates_that_it_finished(monkeypatch, tmp_path):
    monkeypatch.setattr("distlda.engine.engine.CPU_COUNT", 1)
    features, tags, _ = planted(150)
    data = training_set(as_rows(features, tags))
    undisturbed, expected = train("csgm-lda", data)
    with monkeypatch.context() as patch:
        watch_trials(patch, fail_at_topics=4)
        with pytest.raises(ZeroDivisionError):
            train("csgm-lda", data, str(tmp_path))

    searched, search_one = [], search._search
    monkeypatch.setattr(
        search, "_search", lambda *a, **k: searched.append(k["settings"]) or search_one(*a, **k)
    )
    resumed, trained = train("csgm-lda", data, str(tmp_path))
    assert [settings.topics for settings in searched] == [4]
    assert trained.report["accuracy_by_topics"] == expected.report["accuracy_by_topics"]
    np.testing.assert_allclose(resumed(features), undisturbed(features), atol=1e-6)
