"""Redaction of URLs in free text."""

import pytest

from napari_pixelpeaks.errors import redact_urls


@pytest.mark.parametrize(
    "template",
    [
        "{'red': 'http://127.0.0.1/a.tif%s'}",
        "<Image 'http://127.0.0.1/a.tif%s'>",
        "Cannot read http://127.0.0.1/my scenes/store%s: not found.",
        "Cannot read a.zarr/0/%s.",
    ],
)
def test_only_the_query_is_removed(template):
    assert redact_urls(template % "?sig=made-up") == template % ""
