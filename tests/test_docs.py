"""The README's and the docs' examples run, and their links and settings are real."""

import csv
import re
import shlex
import shutil
import tomllib

import pytest

import distlda
from distlda.cli.main import app
from distlda.commands.run import read_job
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.registry import NAMES
from distlda.models.plan import Plan
from tests.support.commands import REPOSITORY
from tests.support.commands import distlda as command

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


@pytest.fixture
def folder(collection, weights, tmp_path, monkeypatch):
    """The files that the examples name. The store spares them the encoder's download."""
    shutil.copytree(collection / "images", tmp_path / "photos")
    for name, own in (("tagged", "train"), ("held-out", "test")):
        manifest = (collection / f"{own}.csv").read_text().replace("images/", "photos/")
        (tmp_path / f"{name}.csv").write_text(manifest)
    for row in csv.DictReader((tmp_path / "tagged.csv").read_text().splitlines()):
        (tmp_path / f"{row['image']}.txt").write_text(row["tags"])
    monkeypatch.chdir(tmp_path)
    distlda.ingest("tagged.csv", "model.store", weights=weights)
    return tmp_path


@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("README.md", "review.html"),
        ("docs/photo-library.md", "report.html"),
        ("docs/comparison.md", "paper-model"),
        ("docs/tuning.md", "comparison/table.csv"),
        ("docs/descriptors.md", "lgutv-model"),
    ],
)
def test_the_commands_run(folder, page, made):
    for line in "\n".join(examples(page, "sh")).splitlines():
        if line.startswith("distlda "):
            command(*shlex.split(line, comments=True)[1:])
    assert (folder / made).exists()


def test_the_nightly_job_runs(folder, s3, bucket, weights):
    def in_bucket(text):
        return text.replace("s3://", f"{bucket}/")

    page = "docs/nightly-bucket.md"
    s3.put("photos", f"{bucket}/photos/images", recursive=True)
    manifest = (folder / "tagged.csv").read_bytes().replace(b"photos/", b"images/")
    s3.pipe(f"{bucket}/photos/train.csv", manifest)
    distlda.ingest(f"{bucket}/photos/train.csv", f"{bucket}/tagging/model.store", weights=weights)
    (folder / "nightly.toml").write_text(in_bucket(examples(page, "toml")[0]))
    for line in examples(page, "sh"):
        command(*shlex.split(in_bucket(line))[1:])
    names = {}
    exec(in_bucket(examples(page, "python")[0]), names)
    assert names["tags"]["image"].nunique() == 240


def test_the_python_examples_run(folder):
    names = {}
    exec("\n".join(examples("docs/python.md", "python")), names)
    assert names["scores"].shape == (200, 9)


def test_the_toml_examples_are_valid(tmp_path):
    (tmp_path / "job.toml").write_text(examples("docs/clusters.md", "toml")[0])
    assert len(read_job(str(tmp_path / "job.toml"), {})) == 2
    paper = tomllib.loads(examples("docs/methods.md", "toml")[0])["step"]["settings"]
    assert Settings.parse(paper, "the docs").shortlist == 0


def test_every_setting_and_command_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    keys = {key for method in NAMES for key in Plan.keys_taken(method)}
    assert [key for key in [*keys, *NAMES] if f"`{key}`" not in text] == []
    assert [one.name for one in app.registered_commands if f"distlda {one.name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
