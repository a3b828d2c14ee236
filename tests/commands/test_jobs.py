import pytest

import distlda
from distlda.errors import TooManyFailuresError, UsageError
from tests.support.commands import distlda as command
from tests.support.commands import read_result

JOB = """
max_failures = "0%"

[[step]]
command = "train"
source = "{model}.store"
model = "model"
settings = {{ topics = 2 }}

[[step]]
command = "annotate"
model = "model"
source = "photos"
out = "tags.csv"
top_k = 2
"""


def test_steps_run_in_order_with_paths_from_the_file(model, photos, tmp_path):
    (tmp_path / "job.toml").write_text(
        JOB.format(model=model), encoding="utf-8-sig", newline="\r\n"
    )
    summary, _ = command("run", tmp_path / "job.toml", "--json")
    train, annotate = summary["steps"]
    assert (train["settings"]["topics"], annotate["model"]) == (2, train["model"])
    assert annotate["seconds"].keys() >= {"list", "encode", "score", "publish", "total"}
    assert len(read_result(tmp_path / "tags.csv")) == 80

    (photos / "empty.jpg").touch()
    with pytest.raises(TooManyFailuresError) as raised:
        distlda.run(tmp_path / "job.toml")
    assert [step["failed"] for step in raised.value.summary["steps"]] == [0, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("top_k", "topk", "'topk' in step 2 of .* Did you mean 'top_k'"),
        ("topics", "topix", "'topix' in the settings of step 1 .* 'topics'"),
        ("max_failures", "max_failure", "'max_failure' .* 'max_failures'"),
        ("[[step]]", "[[steps]]", "'steps' .* Did you mean 'step'"),
        ('command = "annotate"', 'comand = "annotate"', "'comand' .* 'command'"),
        ('"annotate"', '"anotate"', "'anotate' .* 'annotate'"),
        ('out = "tags.csv"', "", "step 2 .*out: Field required"),
        ("top_k = 2", 'top_k = "two"', "top_k: Input should be a valid integer"),
        ("top_k = 2", "top_k 2", "is not TOML.*line 15"),
    ],
)
def test_a_mistake_is_named_before_any_step_runs(model, tmp_path, old, new, message):
    (tmp_path / "job.toml").write_text(JOB.format(model=model).replace(old, new))
    with pytest.raises(UsageError, match=message):
        distlda.run(tmp_path / "job.toml")
    assert not (tmp_path / "model").exists()
