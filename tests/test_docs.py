import re
import shutil
import tomllib

import distlda
from distlda.descriptors.lgutv.settings import Settings as LgutvSettings
from distlda.methods.csgm_lda.settings import Settings
from distlda.pipeline.job import read_job
from tests.support.commands import REPOSITORY


def page(name):
    return (REPOSITORY / f"docs/{name}.md").read_text()


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_python_examples_run(collection, weights, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(collection, tmp_path / "photos"))
    distlda.ingest("train.csv", "model.store", weights=weights)
    names = {}
    exec("\n".join(examples("python", "python")), names)
    assert names["scores"].shape == (200, 9)


def test_the_toml_examples_are_valid(tmp_path):
    (tmp_path / "job.toml").write_text(examples("clusters", "toml")[0])
    assert len(read_job(str(tmp_path / "job.toml"), {})) == 2
    paper = tomllib.loads(examples("methods", "toml")[0])["step"]["settings"]
    assert Settings.parse(paper, "the docs").shortlist == 0


def test_every_setting_is_documented():
    for name, settings in (("methods", Settings), ("lgutv", LgutvSettings)):
        assert [key for key in settings.keys_taken() if f"`{key}`" not in page(name)] == []
