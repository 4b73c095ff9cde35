"""Fixtures that open a file in an external program. `interop/run` installs those programs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

INTEROP_DIRECTORY = Path(__file__).parent
JAVA_CLASSPATH = os.environ.get("PIXELPEAKS_JARS", "")
JAVA_OPTIONS = ("-Djava.awt.headless=true", "-Dbioformats_can_do_upgrade_check=false")


def run_program(*command, **variables):
    """Run `command` with the environment `variables`, assert success, and return the process."""
    # The system's Python and GDAL must not load the libraries of this virtual environment.
    inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    environment = variables | inherited | {"LC_ALL": "C.UTF-8"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture(scope="session")
def probe_java(tmp_path_factory):
    """Return a function that opens a path in "imagej" or "bioformats" and describes it."""
    assert JAVA_CLASSPATH, "PIXELPEAKS_JARS is not set. Run these tests with `bash interop/run`."
    build_directory = tmp_path_factory.mktemp("java")
    source_path = INTEROP_DIRECTORY / "Probe.java"
    run_program("javac", "-proc:none", "-cp", JAVA_CLASSPATH, "-d", build_directory, source_path)

    def read_properties(program, path):
        classpath = f"{JAVA_CLASSPATH}:{build_directory}"
        output_path = build_directory / "properties.txt"
        run_program("java", *JAVA_OPTIONS, "-cp", classpath, "Probe", program, path, output_path)
        lines = output_path.read_text(encoding="utf-8").splitlines()
        return dict(line.split("=", 1) for line in lines)

    return read_properties


@pytest.fixture
def probe_qgis(tmp_path):
    """Return a function that opens a path in QGIS and describes it, with bounds in a CRS."""

    def read_properties(path, crs):
        command = ("/usr/bin/python3", INTEROP_DIRECTORY / "probe_qgis.py", path, crs)
        process = run_program(
            *command, QT_QPA_PLATFORM="offscreen", QGIS_CUSTOM_CONFIG_PATH=str(tmp_path)
        )
        return json.loads(process.stdout)

    return read_properties


@pytest.fixture
def probe_gdal():
    """Return a function that returns the output of gdalinfo for a path, and fails on a warning."""

    def read_properties(path):
        process = run_program("/usr/bin/gdalinfo", "-json", "-checksum", path)
        assert not process.stderr
        return json.loads(process.stdout)

    return read_properties
