"""`demo`: the main job, on a small generated collection."""

import logging

import distlda
from distlda.commands.declaring import Summary, command
from distlda.commands.drawing import draw_collection
from distlda.commands.requests import Demo
from distlda.storage import files
from distlda.storage.folder import OwnedFolder

log = logging.getLogger(__name__)

IMAGES = {"train": 240, "test": 60}


class DemoFolder(OwnedFolder):
    kind = "demo"
    format = 1


@command(Demo)
def demo(request: Demo) -> Summary:
    """Draw a tagged collection in `folder`, then train, annotate and evaluate on it.

    Returns
    -------
    dict
        The summaries of `train`, `annotate` and `evaluate`, under those names.
    """
    url = request.folder
    options = request.model_dump(exclude={"folder", "weights"}, exclude_unset=True)
    # The small download, where the default's is ten times as large.
    encoder = {"weights": request.weights} if request.weights else {"descriptor": "dinov2"}
    with DemoFolder(url).claim(request.lease_timeout):
        for name, count in IMAGES.items():
            if files.stat(f"{url}/{name}.csv") is None:
                log.info("Drawing %d generated pictures for %s.csv.", count, name)
                draw_collection(url, name, count)
        model, test, out = f"{url}/model", f"{url}/test.csv", f"{url}/tags.csv"
        return {
            "train": distlda.train(f"{url}/train.csv", model, **encoder, **options),
            "annotate": distlda.annotate(model, test, out, **options),
            "evaluate": distlda.evaluate(
                model, test, store=f"{out}.store", report=f"{url}/report.html", **options
            ),
        }
