import json
import re
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

import distlda
from distlda.evaluation.review import choose_doubtful
from distlda.keywords.decisions import read_decisions
from tests.evaluation.test_report import QUIET
from tests.support import stores
from tests.support.commands import read_result

HOSTILE = '=</script><img src=x onerror=alert(1)>"{{7*7}}'


def test_each_tag_gets_its_most_doubtful_suggestions_whatever_the_parts():
    scores = np.random.default_rng(0).random(3003).astype(np.float32)
    tags = np.array(["common"] * 2000 + ["rare"] * 3 + ["other"] * 1000)
    rows = pa.table({"image": list(map(str, range(3003))), "tag": tags, "score": scores})
    for size in (3003, 400):
        found = choose_doubtful((rows[at : at + size] for at in range(0, 3003, size)), 43)
        assert found.counts == {"common": 2000, "rare": 3, "other": 1000}
        assert found.shown["score"].to_pylist() == [
            score
            for tag in sorted(found.counts)
            for score in sorted(sorted(scores[tags == tag], key=lambda s: abs(s - 0.5))[:20])
        ]


def test_images_in_a_shard_have_thumbnails(tmp_path, colour_model):
    with tarfile.open(tmp_path / "a.tar", "w") as shard:
        shard.add(stores.paint(tmp_path / "0.png", 0), "0.png")
    distlda.annotate(colour_model, tmp_path / "a.tar", tmp_path / "out")
    assert distlda.review(tmp_path / "out", tmp_path / "page.html")["shown"] == 1
    assert '"/9j/' in (tmp_path / "page.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_verdicts_by_mouse_and_keyboard_survive_a_reload_and_are_saved(tmp_path, colour_model):
    photos, out = stores.library(tmp_path / "photos", range(0, 18, 3)), tmp_path / "tags.csv"
    (photos / "0000.png").rename(photos / "<b>&'.png")
    distlda.annotate(colour_model, photos, out)
    # A person's own scores, and a tag that would be code if it were not kept as text.
    names = sorted(path.name for path in photos.iterdir())
    lines = [f"{name},1,red,0.{9 - at}" for at, name in enumerate(names)]
    cell = HOSTILE.replace('"', '""')
    out.write_text("\n".join(["image,rank,tag,score", *lines, f'{names[0]},2,"{cell}",0.5']))
    names.reverse()
    distlda.review(out, tmp_path / "page.html")
    url, events = (tmp_path / "page.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        for event in ("dialog", "pageerror", "console", "request"):
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto(url)
        assert page.locator("figure small").all_inner_texts() == names
        assert set(page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)")) == {192}
        page.locator(".reject").nth(4).click()
        page.locator("figure img").first.click()
        for key in ("n", "y", "y", "u", "ArrowRight", "Shift+Y", "t"):
            page.keyboard.press(key)
        page.keyboard.type("sunny day\n")
        page.keyboard.press("]")
        assert page.locator("h2").inner_text() == HOSTILE
        page.locator(".accept").click()
        page.reload()
        assert page.locator("figure.yes").count() == 1
        with page.expect_download() as download:
            page.get_by_role("button", name="Save decisions").click()
        download.value.save_as(tmp_path / "decisions.csv")
    assert {event for event in events if not str(event).startswith(("data:", "blob:"))} == {url}
    assert ",\"'=</script>" in (tmp_path / "decisions.csv").read_text()
    assert read_decisions(str(tmp_path / "decisions.csv")) == {
        names[0]: {"red": False},
        names[1]: {"red": True},
        names[3]: {"red": True, "sunny day": True},
        names[4]: {"red": False},
        names[5]: {"red": True, HOSTILE: True},
    }
    again = distlda.review(out, tmp_path / "page.html", decisions=tmp_path / "decisions.csv")
    assert again["shown"] == again["suggestions"] == 1


def test_a_tag_that_is_seldom_given_is_shown_with_its_near_misses(tmp_path):
    table = stores.write_table(tmp_path / "t.parquet", range(300))
    model, out, page = tmp_path / "model", tmp_path / "tags.csv", tmp_path / "page.html"
    distlda.train(table, model, method="ridge", exclusive=False)
    distlda.annotate(model, table, tmp_path / "all.csv", top_k=3)
    reds = [row for row in read_result(tmp_path / "all.csv") if row[2] == "red"]
    reds.sort(key=lambda row: -row[3])
    (tmp_path / "limits.csv").write_text(f"tag,threshold\nred,{(reds[1][3] + reds[2][3]) / 2}")
    distlda.annotate(model, table, out, thresholds=tmp_path / "limits.csv")
    (tmp_path / "d.csv").write_text(f"image,tag,verdict\n{reds[3][0]},red,no")

    summary = distlda.review(out, page, decisions=tmp_path / "d.csv")
    data = json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])
    (items,) = (tag["items"] for tag in data["tags"] if tag["name"] == "red")
    shown = [(data["images"][at][0], is_given) for at, _, is_given in items]
    assert shown == [(reds[at][0], at < 2) for at in (5, 4, 2, 1, 0)]
    assert (summary["near_misses"], summary["shown"]) == (3, summary["suggestions"])
    shutil.rmtree(model)
    assert distlda.review(out, page)["near_misses"] == 0
