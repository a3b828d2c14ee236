"""`rollback`: making the model before the live one live again."""

from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Rollback
from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder


@command(Rollback)
def rollback(request: Rollback) -> Summary:
    """Make the model before the live one live again. The two swap, so a second call undoes it.

    Returns
    -------
    dict
        The id of the `model` that is now live, when it was `created`, and the one it `replaced`.

    Examples
    --------
    >>> distlda.rollback("model")["model"]
    """
    with ModelFolder(request.model).open().claim(request.lease_timeout) as folder:
        live, previous = folder.model, folder.head.get("previous")
        if not previous:
            raise DistldaError(
                f"{folder.url} has no model before its live one. Nothing was changed."
            )
        # Reading checks every file, so that a damaged model never replaces a whole one.
        earlier = folder.holding(previous)
        files.concurrently(read_group, earlier.group_urls.values())
        files.concurrently(earlier.descriptor.read_graph, range(len(earlier.descriptor.graphs)))
        folder.publish(previous)
        summary = {"command": "rollback", "output": folder.url, "model": previous["id"]}
        summary |= {"created": previous["created"], "replaced": live["id"]}
        folder.write_summary(summary)
    return summary
