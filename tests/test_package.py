"""The package as installers, napari and introspection tools see it."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from functools import cached_property
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from npe2 import PluginManifest

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.accuracy import Accuracy
from napari_pixelpeaks.analysis.change import Change
from napari_pixelpeaks.progress import Progress

ROOT_DIRECTORY = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RETURNED_CLASSES = (Accuracy, Change, Progress)
"""Documented classes that the API returns, but that are not attributes of the package."""


def list_requirements(*extras):
    """Return the requirement specifiers of the package with `extras`."""
    requirements = list(PROJECT["dependencies"])
    for extra in extras:
        requirements += PROJECT["optional-dependencies"][extra]
    return requirements


def parse_distribution_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def iter_imported_packages():
    """Yield the top-level package of every absolute import in the source."""
    for path in (ROOT_DIRECTORY / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def list_stub_exports():
    """Return the names that ``__init__.pyi`` imports."""
    stub = ast.parse(Path(pp.__file__).with_suffix(".pyi").read_bytes())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    return [alias.asname or alias.name for node in imports for alias in node.names]


def iter_public_callables(value):
    """Yield this package's functions, classes and methods that are reachable from `value`."""
    if isinstance(value, property):
        value = value.fget
    elif isinstance(value, cached_property):
        value = value.func
    module = inspect.getmodule(value)
    if module is None or not module.__name__.startswith(pp.__name__):
        return
    # An exception inherits a built-in constructor, which has no signature.
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    if callable(value) and not is_exception:
        yield value
    if inspect.ismodule(value) or inspect.isclass(value):
        for name, member in inspect.getmembers(value):
            if not name.startswith("_") and not inspect.ismodule(member):
                yield from iter_public_callables(member)


@pytest.mark.parametrize("name", list_stub_exports())
def test_stub_export_loads(name):
    assert name in pp.__all__
    assert getattr(pp, name).__name__.rpartition(".")[2] == name


def test_public_callables_have_signatures():
    """`inspect.signature` evaluates annotations, so it fails on a type-checking-only import."""
    public_objects = [*(getattr(pp, name) for name in list_stub_exports()), *RETURNED_CLASSES]
    callables = [member for value in public_objects for member in iter_public_callables(value)]
    assert {pp.segment, pp.Result, pp.Result.table, pp.figures.class_map} <= set(callables)
    errors = {}
    for function in callables:
        try:
            inspect.signature(function)
        except NameError as error:
            errors[f"{function.__module__}.{function.__qualname__}"] = str(error)
    assert not errors


def test_every_import_is_a_declared_dependency():
    declared = set(map(parse_distribution_name, list_requirements("distributed", "vendor")))
    distributions_by_package = packages_distributions()
    third_party = set(iter_imported_packages()) - sys.stdlib_module_names - {pp.__name__}
    undeclared = [
        package
        for package in third_party
        if declared.isdisjoint(
            map(parse_distribution_name, distributions_by_package.get(package, ()))
        )
    ]
    assert not undeclared


def test_every_dependency_has_a_lower_bound():
    requirements = list_requirements("qt", "distributed", "vendor")
    bounded = {
        parse_distribution_name(requirement)
        for requirement in requirements
        if ">=" in requirement.partition(";")[0]
    }
    assert bounded == set(map(parse_distribution_name, requirements))


def test_napari_finds_the_installed_manifest():
    manifest = PluginManifest.from_distribution(PROJECT["name"])
    assert manifest.display_name == "PixelPeaks"
    assert [widget.display_name for widget in manifest.contributions.widgets] == ["Segment"]
    assert "Framework :: napari" in manifest.package_metadata.classifier


def test_changelog_and_citation_have_the_current_version():
    version = PROJECT["version"]
    changelog = (ROOT_DIRECTORY / "CHANGELOG.md").read_text(encoding="utf-8")
    citation = (ROOT_DIRECTORY / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {version}\n" in changelog
    assert f"\nversion: {version}\n" in citation


def test_library_runs_without_importing_qt_or_napari():
    script = (
        "import sys, napari_pixelpeaks as pp;"
        "pp.segment(pp.samples.mondrian().image).table();"
        "print(*{'napari', 'qtpy', 'PySide6'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout.strip()) == (0, ""), process.stderr
