"""Extract and run the code examples of a Markdown page, for the tests and the picture scripts."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import rasterio

import napari_pixelpeaks as pp

DOCS_DIRECTORY = Path(__file__).resolve().parent

TUTORIAL_INPUTS = {
    "slide": {"cmu_small_region.svs": "formats/slide/CMU-1-Small-Region.svs"},
    "cells": {
        "ht29/DNA.tif": "images/human_ht29_cc0/d0.tif",
        "ht29/PH3.tif": "images/human_ht29_cc0/d1.tif",
        "ht29/body.tif": "images/human_ht29_cc0/d2.tif",
        "dcis": "images/mibi_dcis_Point2203",
    },
    "land-cover": {},
    "volume": {"xyz_8bit__chromosomes.tif": "formats/imagej/xyz_8bit__chromosomes.tif"},
}
"""For each tutorial, the paths that a reader downloads, and their sources in PIXELPEAKS_DATA."""

_CODE_BLOCK_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_COMMAND_PATTERN = re.compile(r"(?:^|bin/)pixelpeaks (.*)")


def iter_examples(page_path):
    """Yield each Python block as a string and each ``pixelpeaks`` command as an argument list."""
    for language, code in _CODE_BLOCK_PATTERN.findall(page_path.read_text(encoding="utf-8")):
        if language == "python":
            yield code
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if match := _COMMAND_PATTERN.search(line):
                yield shlex.split(match[1], comments=True)


def run_examples(page_path, run_command=None):
    """Run a page's examples in the working directory, and return their global namespace.

    Commands are passed to `run_command`, or skipped if it is None. Python blocks that need a napari
    viewer are always skipped.
    """
    namespace = {"__name__": "__main__", "pp": pp}
    for example in iter_examples(page_path):
        if isinstance(example, list):
            if run_command:
                run_command(example)
        elif "viewer" not in example:
            exec(compile(example, page_path.name, "exec"), namespace)
    return namespace


def run_tutorial(name, data_directory, run_command=None):
    """Copy the inputs of the tutorial `name` to the working directory, then `run_examples`."""
    for target, relative_source in TUTORIAL_INPUTS[name].items():
        source = data_directory / relative_source
        if source.is_dir():
            for source_file in source.iterdir():
                _copy_file(source_file, Path(target, source_file.name))
        else:
            _copy_file(source, Path(target))
    if name == "land-cover":
        _write_eo_patch(data_directory / "studies/slovenia")
    return run_examples(DOCS_DIRECTORY / f"{name}.md", run_command)


def _copy_file(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _write_eo_patch(study_directory):
    """Convert the GeoTIFFs in `study_directory` to the eo-learn patch that a reader downloads."""
    with rasterio.open(study_directory / "ndvi_2017.tif") as dataset:
        ndvi = dataset.read()[..., None]
    with rasterio.open(study_directory / "land_cover.tif") as dataset:
        land_cover = dataset.read(1)[..., None]
    arrays = {
        "data/NDVI": np.nan_to_num(ndvi),
        "mask/CLM": np.isnan(ndvi).astype(np.uint8),
        "mask_timeless/LULC": land_cover,
    }
    for name, array in arrays.items():
        path = Path("TestEOPatch", f"{name}.npy")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
