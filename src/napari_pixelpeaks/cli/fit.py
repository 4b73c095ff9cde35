"""The commands that fit a model: ``segment``, ``fit`` and ``update``."""

from argparse import Namespace

from napari_pixelpeaks import api
from napari_pixelpeaks.annotations.classes import read_label_metadata
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.cli.inputs import broadcast_to_images, resolve_inputs, resolve_single_input
from napari_pixelpeaks.cli.legend_options import apply_class_edits, apply_cleanup, apply_styles
from napari_pixelpeaks.cli.output_requests import OutputRequests
from napari_pixelpeaks.cli.output_validation import validate_outputs
from napari_pixelpeaks.cli.runtime import ProgressReporter, open_runtime
from napari_pixelpeaks.cli.summary import print_class_fractions
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import expand_user_path
from napari_pixelpeaks.results.model import Model, load_model

_SCENE_SUFFIXES = (".tif", ".tiff", ".zarr")
"""The output formats that a scene of a mosaic may also have."""


def run_segment_command(arguments: Namespace) -> None:
    """Fit a model to one image or mosaic, and save its labels and other requested outputs."""
    with open_runtime(arguments.quiet, arguments.scheduler) as reporter:
        image = resolve_single_input(arguments).open_image()
        _validate_output_is_not_scene(arguments)
        validate_outputs(arguments, [image])
        output_requests = OutputRequests(arguments, image)
        examples = broadcast_to_images("examples", arguments.examples, 1)[0]
        class_field = arguments.class_field
        if arguments.accuracy and not is_vector_source(examples):
            class_field = None  # Only vector examples have fields, so it refers to the reference.

        result = api.segment(
            image, examples=examples, class_field=class_field, **arguments.method_options
        )
        reported_notes = result.notes
        reporter.print_messages(*reported_notes)
        if arguments.within:
            result = result.within(*arguments.within, n_classes=arguments.within_classes)
            reporter.print_messages(*(note for note in result.notes if note not in reported_notes))
        result = apply_class_edits(result, arguments)
        if arguments.save_model:
            _save_model(result.model, arguments, reporter)
        output_requests.write_outputs(apply_cleanup(result, arguments), reporter)


def run_fit_command(arguments: Namespace) -> None:
    """Fit one model to all input images, and save it."""
    with open_runtime(arguments.quiet, arguments.scheduler) as reporter:
        images = [input_spec.open_image() for input_spec in resolve_inputs(arguments)]
        validate_outputs(arguments, images)
        method_options = dict(arguments.method_options)
        fit_masks = method_options.pop("fit_mask", [])
        model = api.fit(
            images,
            fit_mask_each=[fit_masks] * len(images),
            examples=broadcast_to_images("examples", arguments.examples, len(images)),
            class_field=arguments.class_field,
            **method_options,
        )
        model = apply_styles(model, arguments.styles)
        reporter.print_messages(*model.notes)
        _save_model(model, arguments, reporter)
    if not arguments.quiet:
        print_class_fractions(model.classes, model.legend.fractions)


def run_update_command(arguments: Namespace) -> None:
    """Update a saved model with each input image in turn, and save it as a new file."""
    model = load_model(arguments.model)
    # The name of the image that added each cluster. Unlike codes, --code cannot change clusters.
    cluster_origins = [""] * model.max_classes
    with open_runtime(arguments.quiet, arguments.scheduler) as reporter:
        input_specs = resolve_inputs(arguments, model_levelling=model.parameters.levelling)
        # With as_is, `apply` reads no pixels. It rejects mismatched channels before any update.
        images = [
            model.apply(input_spec.source, as_is=True, **input_spec.read_options).image
            for input_spec in input_specs
        ]
        _validate_model_is_preserved(arguments)
        validate_outputs(arguments, images)
        for input_spec, image in zip(input_specs, images, strict=True):
            previous_class_count = model.n_classes
            model = model.updated(
                input_spec.source, **input_spec.read_options, **arguments.method_options
            )
            cluster_origins += [image.name] * (model.max_classes - len(cluster_origins))
            message = _format_update_message(
                input_spec.name, model.n_classes - previous_class_count
            )
            reporter.print_messages(*model.notes, message)
        model = apply_styles(model, arguments.styles)
        _save_model(model, arguments, reporter)
    if not arguments.quiet:
        cluster_codes = model.legend.cluster_codes.tolist()
        # A class was added by the image that added its first cluster.
        origins = [cluster_origins[cluster_codes.index(info.code)] for info in model.classes]
        print_class_fractions(model.classes, model.legend.fractions, new_in=origins)


def _save_model(model: Model, arguments: Namespace, reporter: ProgressReporter) -> None:
    reporter.report_output(model.save(arguments.save_model, overwrite=arguments.overwrite))


def _format_update_message(input_name: str, new_class_count: int) -> str:
    noun = "classes" if new_class_count > 1 else "class"
    return f"{input_name} added {new_class_count or 'no'} new {noun}."


def _validate_output_is_not_scene(arguments: Namespace) -> None:
    """Protect the last scene of a mosaic, which is parsed as OUT if the user omits OUT."""
    output_path = expand_user_path(arguments.output)
    if (
        arguments.mosaic
        and output_path.suffix.lower() in _SCENE_SUFFIXES
        and output_path.exists()
        and not read_label_metadata(output_path).classes
    ):
        raise InputError(
            f"{output_path} has no class metadata, so it may be a scene and is not replaced. "
            "Give the output path OUT after the scenes."
        )


def _validate_model_is_preserved(arguments: Namespace) -> None:
    """Protect the input model even from --overwrite, as an update cannot be undone."""
    input_path = expand_user_path(arguments.model)
    output_path = expand_user_path(arguments.save_model)
    if output_path.exists() and output_path.samefile(input_path):
        raise InputError(
            f"{input_path} is the model to update, and is never replaced. "
            "Give --save-model another path."
        )
