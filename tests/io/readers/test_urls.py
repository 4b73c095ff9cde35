"""GeoTIFF and zarr over HTTP, from a local server that can inject failures."""

import logging
import random
import string
import subprocess
import sys
import traceback
from contextlib import suppress

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from support.raster_files import assert_pixels, make_random_array, read_values, write_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli import main
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image
from napari_pixelpeaks.io.retry import RETRY_POLICY

# The server runs in a separate process, because GDAL holds the GIL during some requests.
# A marker file NAME.fail or NAME.deny makes NAME return status 500 or 403. Keywords in the path
# select other behaviors: "flaky" (transient failures), "truncated" and "signed".
SERVER_SCRIPT = """
import collections, pathlib, socket, sys
from aiohttp import web

root = pathlib.Path(sys.argv[1])

request_counts = collections.Counter()

async def handle_request(request):
    path = root / request.match_info["name"]
    if "Authorization" in request.headers:
        (root / "authorized").touch()
    if path.with_name(path.name + ".fail").exists():
        with path.with_name(path.name + ".fail").open("a") as file:
            file.write("x")
        raise web.HTTPInternalServerError
    if path.with_name(path.name + ".deny").exists():
        raise web.HTTPForbidden
    if "flaky" in request.path:
        request_counts[key := (request.method, path, request.headers.get("Range"))] += 1
        if request_counts[key] % 3 == 1:
            raise web.HTTPServiceUnavailable
        if request_counts[key] % 3 == 2 and ".zarr" in request.path:
            request.transport.abort()
    if "truncated" in request.path and request.http_range.start:
        request_counts[path] += 1
        if request_counts[path] == 1:
            headers = {"Content-Length": str(request.http_range.stop - request.http_range.start)}
            response = web.StreamResponse(status=206, headers=headers)
            await response.prepare(request)
            await response.write(path.read_bytes()[request.http_range][:999])
            request.transport.close()
            return response
    if "signed" in request.path:
        is_signed = request.raw_path.partition("?")[2] == (root / "signature").read_text()
        if not (is_signed and path.is_file()):
            raise web.HTTPForbidden
    return web.FileResponse(path) if path.is_file() else web.Response(status=404)

app = web.Application()
app.router.add_get("/{name:.*}", handle_request)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
web.run_app(app, sock=listener, print=None)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serve a temporary directory, and yield it with its URL."""
    root = tmp_path_factory.mktemp("server")
    command = [sys.executable, "-c", SERVER_SCRIPT, root]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(RETRY_POLICY, "initial_delay", 0.001)
        patch.setattr(RETRY_POLICY, "max_retries", 4)
        yield root, f"http://127.0.0.1:{int(process.stdout.readline())}"
        process.kill()


def test_cog_is_read_with_query_string(server):
    root, url = server
    bands = make_random_array(3, 300, 400)
    write_raster(root / "a.tif", bands, driver="COG", blocksize=128)
    image = open_image(f"{url}/a.tif?version=2")
    assert_pixels(image, bands, "CYX")
    assert (image.name, len(image.pyramid), image.geometry.unit) == ("a.tif", 2, "meter")


def test_netrc_password_is_not_sent(server, tmp_path, monkeypatch):
    root, url = server
    (tmp_path / "netrc").write_text("default login someone password example\n")
    monkeypatch.setenv("GDAL_HTTP_NETRC_FILE", str(tmp_path / "netrc"))
    write_raster(root / "c.tif", make_random_array(300, 400), driver="COG", blocksize=128)
    assert_pixels(open_image(f"{url}/c.tif"), make_random_array(300, 400), "YX")
    assert not (root / "authorized").exists()


def test_failed_tile_request_raises(server):
    root, url = server
    write_raster(
        root / "b.tif", make_random_array(3, 600, 600), driver="COG", blocksize=128, nodata=0
    )
    image = open_image(f"{url}/b.tif")
    (root / "b.tif.fail").touch()
    with pytest.raises(InputError, match=r"b\.tif"):
        read_values(image)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_is_read_and_failed_chunk_request_raises(server, zarr_format):
    root, url = server
    array, name = make_random_array(40, 50), f"v{zarr_format}.zarr"
    ome_metadata = {
        "multiscales": [{"axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "0"}]}]
    }
    group = zarr.create_group(root / name, zarr_format=zarr_format)
    group.attrs.update({"ome": ome_metadata} if zarr_format == 3 else ome_metadata)
    zarr_array = group.create_array("0", data=array, chunks=(32, 32))
    image = open_image(f"{url}/{name}")
    assert_pixels(image, array, "YX")
    (root / name / "0" / f"{zarr_array.metadata.encode_chunk_key((1, 1))}.fail").touch()
    with pytest.raises(InputError, match=f"{name}.*500"):
        read_values(image)


@pytest.mark.parametrize("name", ["flaky.tif", "truncated.tif"])
def test_cog_is_read_despite_transient_failures(server, name):
    root, url = server
    bands = make_random_array(3, 600, 600)
    write_raster(root / name, bands, driver="COG", blocksize=128)
    assert_pixels(open_image(f"{url}/{name}"), bands, "CYX")


@pytest.mark.parametrize("shards", [None, (32, 64)])
def test_zarr_is_read_despite_transient_failures(server, shards):
    root, url = server
    name = f"flaky-{bool(shards)}.zarr"
    zarr.create_array(root / name, data=make_random_array(40, 50), chunks=(32, 32), shards=shards)
    assert_pixels(open_image(f"{url}/{name}"), make_random_array(40, 50), "YX")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_forbidden_key_is_missing_until_signature_expires(server, zarr_format):
    root, url = server
    array, name = make_random_array(40, 50), f"signed{zarr_format}.zarr"
    signature = "se=1%3A2&sig=a%2Bb%2F%3D"
    array[:32, :32] = 0  # so that chunk is not stored
    zarr.create_array(root / name, data=array, chunks=(32, 32), zarr_format=zarr_format)
    (root / "signature").write_text(signature)
    image = open_image(f"{url}/{name}?{signature}")
    assert_pixels(image, array, "YX")
    assert read_values(image).any()
    (root / "signature").write_text("sig=another")
    with pytest.raises(InputError, match="403"):
        read_values(image)
    with pytest.raises(InputError, match="403"):
        open_image(f"{url}/{name}?{signature}")


def test_forbidden_chunk_raises_if_missing_keys_return_404(server):
    root, url = server
    zarr.create_array(root / "denied.zarr", data=make_random_array(40, 50), chunks=(32, 32))
    (root / "denied.zarr/c/1/1.deny").touch()
    with pytest.raises(InputError, match="403"):
        read_values(open_image(f"{url}/denied.zarr"))


@pytest.mark.parametrize("name", ["missing.tif", "missing.zarr", "stack.ome.tif", "a.npy"])
def test_missing_or_unsupported_url_is_rejected(server, name):
    root, url = server
    tifffile.imwrite(root / "stack.ome.tif", make_random_array(5, 20, 30))
    with pytest.raises(InputError, match=name):
        open_image(f"{url}/{name}")


def test_failed_chunk_is_requested_once_per_retry(server):
    root, url = server
    zarr.create_array(root / "retried.zarr", data=make_random_array(8, 8), chunks=(8, 8))
    (marker_path := root / "retried.zarr/c/0/0.fail").touch()
    with pytest.raises(InputError, match="500"):
        read_values(open_image(f"{url}/retried.zarr"))
    assert len(marker_path.read_text()) == RETRY_POLICY.max_retries + 1


def test_reopened_url_has_current_pixels(server):
    root, url = server
    for size in (30, 40):
        write_raster(root / "changed.tif", make_random_array(size, 50))
        assert_pixels(open_image(f"{url}/changed.tif"), make_random_array(size, 50), "YX")


@pytest.mark.parametrize("query", ["", "?sig=a/b"])
def test_mask_file_beside_url_is_applied(server, query):
    root, url = server
    expected = np.tri(40, 50, dtype=bool)
    write_raster(root / "masked.tif", make_random_array(3, 40, 50))
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(root / "masked.tif", "r+") as dataset,
    ):
        dataset.write_mask(expected)
    (mask,) = open_image(f"{url}/masked.tif{query}").masks
    np.testing.assert_array_equal(np.asarray(mask) > 0, expected)


@pytest.mark.parametrize("seed", range(4))
def test_no_output_log_or_error_contains_credentials(server, seed, tmp_path, capfd, caplog):
    root, base_url = server
    rng = random.Random(seed)
    secrets = ["".join(rng.choices(string.ascii_letters, k=12)) for _ in range(4)]
    separator = ["/", "%2F", "@", "+"][seed]
    query = f"?se={secrets[0]}&sig={secrets[1]}{separator}{secrets[2]}="
    base_url = base_url.replace("//", f"//user:{secrets[3]}@") + f"/{seed}"
    root /= str(seed)
    bands = make_random_array(3, 300, 300)
    names = ["day1/a.tif", "day2/a.tif", "flaky.tif"]
    for name in (*names, "cut.tif", "down.tif"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_raster(root / name, bands, driver="COG", blocksize=128)
    (root / "cut.tif").write_bytes((root / "cut.tif").read_bytes()[:20_000])
    (root / "down.tif.fail").touch()
    (root / "text.tif").write_text("not an image")
    zarr.create_array(root / "flaky.zarr", data=bands[0])
    urls = [f"{base_url}/{name}{query}" for name in names]
    caplog.set_level(logging.DEBUG, "rasterio")
    caplog.set_level(logging.DEBUG, "fsspec")

    read_values(open_image(f"{base_url}/flaky.zarr{query}"))
    result = pp.segment(urls[0], n_classes=2)
    model_path = str(result.model.save(tmp_path / "model.json"))
    result.save(tmp_path / "labels.tif")
    outputs = ["--out-dir", str(tmp_path), "--table", str(tmp_path / "all.csv")]
    assert main(["apply", model_path, *urls, *outputs]) == 0
    assert "day2/a.tif" in (tmp_path / "all.csv").read_text()
    texts = [repr(result)]
    for name in ("cut.tif", "down.tif", "text.tif", "no.tif", "no.zarr", "a.npy", "a b.geojson"):
        url = f"{base_url}/{name}{query}"
        with pytest.raises(InputError) as error_info:
            read_values(open_image(url))
        texts += traceback.format_exception(error_info.value)
        assert main(["apply", model_path, url, "--out-dir", str(tmp_path)]) == 1
        for flag in ("--mask", "--examples"):
            with suppress(SystemExit):  # A usage error.
                assert main(["segment", urls[0], str(tmp_path / "b.tif"), flag, url]) == 1

    texts += [*capfd.readouterr(), caplog.text]
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        texts += [str(path), path.read_text("latin-1")]
    lines = "\n".join(texts).splitlines()
    assert not [line for line in lines if any(secret in line for secret in secrets)]
