import doctest
import inspect
import re

import pytest

import distlda
from distlda.methods.registry import METHODS


@pytest.mark.parametrize("name", ["Codebook", *(one.estimator for one in METHODS.values())])
def test_each_parameter_is_listed_and_the_example_runs(name):
    estimator = getattr(distlda, name)
    text = inspect.getdoc(estimator)
    listed = re.findall(r"^(\w+) : ", text.partition("Attributes")[0], re.MULTILINE)
    assert sorted(listed) == sorted(estimator().get_params())
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    assert doctest.DocTestRunner().run(example) == (0, len(example.examples))
