"""Fixtures and Hypothesis settings for all tests."""

import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from napari_pixelpeaks.limits import override_limits

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    # The first example of a test may compile kernels, or share the cores with other workers.
    # The fixtures that examples share are limits and a directory whose files they overwrite.
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of real images, which is not in the repository."""
    directory = os.environ.get("PIXELPEAKS_DATA")
    if not directory:
        pytest.skip("PIXELPEAKS_DATA is not set")
    return Path(directory)


@pytest.fixture
def set_limits():
    """Return a function that overrides fields of `Limits` until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda **values: stack.enter_context(override_limits(**values))


@pytest.fixture
def small_limits(set_limits):
    """Make small images take the paths of huge ones: a sample of windows, and many tiles."""
    set_limits(sample_pixels=4000, max_tile_pixels=600)
