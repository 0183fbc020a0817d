import os
from pathlib import Path

import pytest
from hypothesis import settings

from distdeconv.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real inputs and other programs' answers."""
    if "DISTDECONV_TEST_DATA" not in os.environ:
        pytest.skip("DISTDECONV_TEST_DATA is not set")
    return Path(os.environ["DISTDECONV_TEST_DATA"]).resolve()


@pytest.fixture
def cli(capsys):
    """Runs the real command line; returns its output and errors, after checking the exit status."""

    def run(*arguments, status=0):
        actual = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run
