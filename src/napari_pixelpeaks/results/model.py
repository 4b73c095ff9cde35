"""The public model: a facade that adds applying, updating and saving to a `FittedModel`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from napari_pixelpeaks.io.atomic import PathLike
from napari_pixelpeaks.model.fitted_model import FittedModel, get_model_state
from napari_pixelpeaks.model.serialization.files import read_model, write_model
from napari_pixelpeaks.pipeline.apply import load_model_input
from napari_pixelpeaks.pipeline.update import update_model
from napari_pixelpeaks.raster.axes import ChannelAxis
from napari_pixelpeaks.results.segmentation_result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Model(FittedModel):
    """A fitted model, which gives the same class codes, names and colors on every image.

    A model is immutable: each edit returns a new one.

    Examples
    --------
    >>> model = pp.fit([pp.samples.tissue()], n_classes=3).renamed(1, "glands")
    >>> model.apply(pp.samples.tissue()).classes[0].name
    'glands'
    """

    def apply(
        self,
        image: object,
        *,
        channel_axis: ChannelAxis = "auto",
        channels: object = None,
        nodata: float | None = None,
        mask: object = None,
        as_is: bool = False,
        **reading: object,
    ) -> Result[Self]:
        """Label ``image`` lazily. Only a sample of it is read now.

        Parameters
        ----------
        image, channel_axis, nodata, mask, **reading
            As in `segment`, all of whose options for reading an image are accepted. The axes,
            no-data value and band masks of the fit are the defaults. ``mask=[]`` omits its masks.
        channels
            By default, channels are matched by name if both the model and the image have names,
            and otherwise by position. If the image names them differently, list them here in the
            model's order. Channels that the fit computed are computed again.
        as_is
            By default, an image in other units is rejected, and if most of an image lies outside
            the fit, those pixels are unclassified. True disables both, and the normalization of a
            model that was fitted with ``levelling=True``.

        Raises
        ------
        InputError
            If the channels do not match, or the image is in other units.
        """
        reading |= {
            "channel_axis": channel_axis,
            "channels": channels,
            "nodata": nodata,
            "mask": mask,
        }
        loaded = load_model_input(self, image, reading, as_is=as_is)
        return Result.from_model(
            self, loaded.image, unused_bands=loaded.unused_bands, messages=loaded.messages
        )

    def updated(
        self, image: object, *, fit_mask: object = None, as_is: bool = False, **reading: object
    ) -> Self:
        """Return the model, updated with the pixels of another image.

        Every class keeps its code, name and color, and what no earlier image contained gets new
        classes. The image is read as those of the fit were: a sample, or as ``fit_pixels`` says.

        Parameters
        ----------
        image, as_is, **reading
            As in `apply`.
        fit_mask
            As in `segment`.

        Raises
        ------
        InputError
            If the model has a context, examples or the paper preset.
        """
        return update_model(self, image, reading, fit_mask=fit_mask, as_is=as_is)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the model as JSON, for `load_model`, and return the path."""
        return write_model(self, path, self.provenance["version"], overwrite)


def to_public_model(model: FittedModel) -> Model:
    """Return a `Model` that shares the state of ``model``."""
    return Model(**get_model_state(model))


def load_model(path: PathLike) -> Model:
    """Read a model that `Model.save` wrote.

    Examples
    --------
    >>> path = pp.fit([pp.samples.tissue()], n_classes=3).save("model.json")
    >>> pp.load_model(path).n_classes
    3
    """
    return to_public_model(read_model(path))
