import pytest

import distlda
from distlda.errors import TooManyFailuresError
from tests.support.sidecars import write_result


class Library:
    """A folder of files, and one result for it."""

    def __init__(self, folder):
        self.photos, self.out = folder / "photos", folder / "out"

    def export(self, tags=None, **options):
        """The summary, even of an export that skipped some sidecars."""
        if tags is not None:
            write_result(self.out, self.photos, tags, options.pop("part_images", 1000))
        try:
            return distlda.export(self.out, **options)
        except TooManyFailuresError as error:
            assert error.summary["failed"] > 0  # noqa: PT017
            return error.summary

    def undo(self, **options):
        return self.export(undo=True, **options)


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path)
