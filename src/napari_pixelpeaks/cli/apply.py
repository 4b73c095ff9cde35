"""The ``apply`` command, which labels a batch of images with one model and can be resumed."""

import functools
import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import napari_pixelpeaks
from napari_pixelpeaks.cli.batch_tables import BatchTableWriter, TableKind, make_objects_fingerprint
from napari_pixelpeaks.cli.checkpoint import (
    CheckpointStore,
    Fingerprint,
    compute_digest,
    get_file_signatures,
    to_class_records,
)
from napari_pixelpeaks.cli.inputs import (
    InputSpec,
    broadcast_to_images,
    list_auxiliary_inputs,
    resolve_inputs,
)
from napari_pixelpeaks.cli.legend_options import (
    apply_class_edits,
    apply_cleanup,
    apply_styles,
    validate_class_references,
)
from napari_pixelpeaks.cli.output_requests import OutputRequests, cache_labels
from napari_pixelpeaks.cli.output_validation import validate_distinct_paths
from napari_pixelpeaks.cli.runtime import open_runtime
from napari_pixelpeaks.cli.terminal import print_error
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import expand_user_path, validate_output_path
from napari_pixelpeaks.io.source_selection import is_http_url
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.results.batch import get_common_prefix_length
from napari_pixelpeaks.results.model import Model, load_model
from napari_pixelpeaks.results.segmentation_result import Result

if TYPE_CHECKING:
    import pandas as pd


def run_apply_command(arguments: Namespace) -> None:
    """Label each input image, and then save the batch tables.

    An `InputError` in one image does not stop the others, but the command then fails at the end
    and saves no batch table.
    """
    with open_runtime(arguments.quiet, arguments.scheduler) as reporter:
        batch = _Batch(arguments)
        job_count = len(batch.jobs)
        failure_count = 0
        for position, job in enumerate(batch.jobs, start=1):
            prefix = f"[{position}/{job_count}]"
            try:
                messages = batch.run_job(job)
            except InputError as error:
                failure_count += 1
                reporter.close_progress_bar()
                print_error(f"{prefix} {job.input_spec.name}: {error}")
            else:
                reporter.print_messages(*(f"{prefix} {message}" for message in messages))

        if failure_count:
            message = f"{failure_count} of {job_count} images failed."
            if batch.table_writer.output_paths:
                message += " The table needs every image: fix or remove those inputs, and rerun."
            raise InputError(message)
        batch.table_writer.save_tables()
        for path in batch.table_writer.output_paths:
            reporter.report_output(path)


class _Job(NamedTuple):
    """One image of a batch."""

    input_spec: InputSpec
    zones_path: str | None
    output_path: Path


class _JobFingerprints(NamedTuple):
    """The fingerprints of the labels, class table and object table of one image."""

    labels: Fingerprint
    table: Fingerprint
    objects: Fingerprint


class _Batch:
    """The state of one run. The constructor validates everything that applies to all images."""

    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._model = load_model(arguments.model)
        self._model_digest = _compute_model_digest(self._model, arguments)
        validate_class_references(self._model, arguments)
        output_directory = expand_user_path(arguments.out_dir)
        self.jobs = _plan_jobs(arguments, output_directory, self._model)

        input_paths = [*map(_to_input_path, arguments.inputs), *list_auxiliary_inputs(arguments)]
        self._checkpoints = CheckpointStore(output_directory, input_paths)
        self.table_writer = BatchTableWriter(
            arguments, self._checkpoints, self._model_digest, input_paths
        )
        image_output_paths = [job.output_path for job in self.jobs]
        validate_distinct_paths(image_output_paths + self.table_writer.output_paths)
        # Comparing each output with every input would take quadratic time.
        self._inputs_by_component = _index_by_component(input_paths)

    def run_job(self, job: _Job) -> list[str]:
        """Save the output of ``job`` unless it is up to date, and collect its batch table rows.

        Returns the messages to print.
        """
        arguments = self._arguments
        unedited_result = self._model.apply(
            job.input_spec.source, as_is=arguments.as_is, **job.input_spec.read_options
        )
        image = unedited_result.image
        requests = OutputRequests(arguments, image, job.zones_path)
        fingerprints = self._make_fingerprints(job, image, requests)

        @functools.cache
        def get_result() -> Result:
            """Return the edited result. Cleanup is eager, so a finished job must not call this."""
            return apply_cleanup(apply_class_edits(unedited_result, arguments), arguments)

        output_fingerprint = fingerprints.labels
        if job.output_path.suffix in TABLE_SUFFIXES:
            output_fingerprint = (fingerprints.table, arguments.unit)
        if self._is_output_reusable(job.output_path, output_fingerprint):
            messages = [f"Skipped {job.output_path}, which is finished"]
        else:
            self._validate_output_is_writable(job.output_path)
            result = get_result()
            if self.table_writer.output_paths:
                cache_labels(result)
            requests.save_result(result, job.output_path)
            self._checkpoints.record_output(job.output_path, output_fingerprint)
            messages = [*result.notes, f"Wrote {job.output_path}"]

        table_sources: dict[TableKind, tuple[Fingerprint, Callable[[], pd.DataFrame]]] = {
            "table": (fingerprints.table, lambda: requests.compute_table(get_result())),
            "objects": (fingerprints.objects, lambda: requests.find_objects(get_result()).table()),
        }
        tables = {}
        for kind in self.table_writer.requested_kinds:
            fingerprint, compute_table = table_sources[kind]
            cache_name = f"{job.output_path.name}.{kind}"
            tables[kind] = self._checkpoints.load_or_compute_table(
                cache_name, fingerprint, compute_table, recompute=arguments.overwrite
            )
        self.table_writer.add_image_tables(image, tables)
        return messages

    def _make_fingerprints(
        self, job: _Job, image: Image, requests: OutputRequests
    ) -> _JobFingerprints:
        arguments = self._arguments
        # The options of a mosaic's `InputSpec` lack those that were applied to its scenes.
        read_options = arguments.read_options if arguments.mosaic else job.input_spec.read_options
        labels_fingerprint = (
            self._model_digest,
            sorted(read_options.items()),
            get_file_signatures(image.files),
        )
        table_fingerprint = (
            labels_fingerprint,
            job.zones_path,
            get_file_signatures(() if requests.zones is None else requests.zones.files),
            arguments.zone_field,
            arguments.wide,
        )
        objects_fingerprint = make_objects_fingerprint(labels_fingerprint, arguments)
        return _JobFingerprints(labels_fingerprint, table_fingerprint, objects_fingerprint)

    def _is_output_reusable(self, output_path: Path, fingerprint: Fingerprint) -> bool:
        if self._arguments.overwrite or not output_path.exists():
            return False
        return self._checkpoints.is_up_to_date(output_path, fingerprint)

    def _validate_output_is_writable(self, output_path: Path) -> None:
        """Raise `InputError` if ``output_path`` is an input, or exists without --overwrite."""
        if output_path.exists() and not self._arguments.overwrite:
            raise InputError(
                f"{output_path} exists, and was not made from this image with this model and these "
                "options. Choose another --out-dir, or pass --overwrite."
            )
        candidate_inputs = self._inputs_by_component.get(output_path.name.casefold(), [])
        validate_output_path(output_path, overwrite=True, input_paths=candidate_inputs)


def _compute_model_digest(model: Model, arguments: Namespace) -> bytes:
    """Return a digest of the package version, the model file, and the flags that edit labels."""
    classes = to_class_records(apply_styles(model, arguments.styles).classes)
    model_bytes = expand_user_path(arguments.model).read_bytes()
    options = (sorted(arguments.cleanup_options.items()), arguments.as_is, arguments.without)
    return compute_digest(napari_pixelpeaks.__version__, model_bytes, options, classes)


def _plan_jobs(arguments: Namespace, output_directory: Path, model: Model) -> list[_Job]:
    """Return one job per distinct input. A repeated input has its last masks and zones."""
    input_specs = resolve_inputs(arguments, model_levelling=model.parameters.levelling)
    zones_paths = broadcast_to_images("zones", arguments.zones, len(input_specs))
    stems = _make_output_stems({spec.name: _to_input_path(spec.name) for spec in input_specs})
    jobs_by_name = {}
    for input_spec, zones_path in zip(input_specs, zones_paths, strict=True):
        output_path = output_directory / f"{stems[input_spec.name]}_classes{arguments.suffix}"
        jobs_by_name[input_spec.name] = _Job(input_spec, zones_path, output_path)
    return list(jobs_by_name.values())


def _to_input_path(input_name: str) -> Path:
    """Return the absolute path of a file, or the host and path of a URL."""
    if is_http_url(input_name):
        url = urlsplit(input_name)
        return Path(f"{url.hostname}{url.path}")
    return expand_user_path(input_name).absolute()


def _make_output_stems(paths_by_name: Mapping[str, Path]) -> dict[str, str]:
    """Return the stem of the output file of each input.

    It is the stem of the input. If those collide, it is the path below their common directory, so
    "day1/a.tif" and "day2/a.tif" give "day1_a_tif" and "day2_a_tif".
    """
    stems = {name: path.stem.removesuffix(".ome") for name, path in paths_by_name.items()}
    names_by_stem = defaultdict(list)
    for name, stem in stems.items():
        names_by_stem[stem.casefold()].append(name)
    for names in names_by_stem.values():
        if len(names) == 1:
            continue
        prefix_length = get_common_prefix_length(paths_by_name[name].parent for name in names)
        for name in names:
            relative_path = "_".join(paths_by_name[name].parts[prefix_length:])
            stems[name] = re.sub(r"[./\\:]+", "_", relative_path)
    return stems


def _index_by_component(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Map each case-folded component of the resolved ``paths`` to the paths that contain it."""
    paths_by_component = defaultdict(list)
    for path in paths:
        for component in path.resolve().parts:
            paths_by_component[component.casefold()].append(path)
    return paths_by_component
