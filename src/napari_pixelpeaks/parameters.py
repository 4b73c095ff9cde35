"""The options of a fit, each declared once with its default, domain and help text.

The command-line flags, the widget's controls and the manual's table are generated from `OPTIONS`.
"""

import dataclasses
import difflib
import numbers
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from napari_pixelpeaks.errors import InputError

MAX_CLUSTERS = 512
_MAX_UINT64 = 2**64 - 1

Length = Any
"""A number of pixels, or text with a unit. A fit converts text to pixels before any other use."""

# The syntax only: `raster.units` checks the unit when the length is converted.
_LENGTH_PATTERN = re.compile(r"\s*[\d.][\d.eE+-]*\s*[^\W\d]+\s*")

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "transform": "none",
        "scaling": "none",
        "denoise": "off",
        "beta": 0.1,
        "delta": 0.01,
        "max_classes": None,
        "reject_outliers": True,
    },
}


class OptionSpec(NamedTuple):
    """The documentation and the domain of one option.

    The option accepts any of `choices`, or a `value_type` from `minimum` to `maximum` inclusive.
    """

    section: str
    help: str
    value_type: type | None
    minimum: float = 0
    maximum: float = 1
    choices: tuple[str | None, ...] = ()
    is_length: bool = False
    """Whether a number is in pixels, and text with a unit is accepted too."""

    def validate_value(self, name: str, value: object) -> Any:
        """Return `value` as a built-in type, or raise an InputError that names the option."""
        if self.is_length and isinstance(value, str) and _LENGTH_PATTERN.fullmatch(value):
            return value
        if (value is None or isinstance(value, str)) and value in self.choices:
            return value
        is_boolean = isinstance(value, bool | np.bool_)
        if self.value_type is bool and is_boolean:
            return bool(value)
        if self.value_type in (int, float) and isinstance(value, numbers.Real) and not is_boolean:
            number: Any = value.item() if isinstance(value, np.generic) else value
            if self.minimum <= number <= self.maximum and self.value_type(number) == number:
                return self.value_type(number)
        raise InputError(f"{name}={value!r} is not allowed. Pass {self.accepted_values_text}.")

    @property
    def accepted_values_text(self) -> str:
        """The domain in words, for error messages and the manual."""
        alternatives = [repr(choice) for choice in self.choices]
        if self.value_type is bool:
            alternatives.append("True or False")
        elif self.value_type is int:
            upper_bound = "up" if self.maximum == _MAX_UINT64 else f"to {self.maximum:g}"
            alternatives.append(f"a whole number from {self.minimum:g} {upper_bound}")
        elif self.value_type is float:
            unit = ' pixels, or a length such as "50 um"' if self.is_length else ""
            alternatives.append(f"a number from {self.minimum:g} to {self.maximum:g}{unit}")
        return " or ".join(alternatives)


def _declare_option(default: object, *spec_args: Any, **spec_kwargs: Any) -> Any:
    """Return a dataclass field with `default` and an `OptionSpec` of the other arguments."""
    spec = OptionSpec(*spec_args, **spec_kwargs)
    return dataclasses.field(default=default, metadata={"option": spec})


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Parameters:
    """The validated options of one fit. Create them with `from_options`, to apply the preset."""

    preset: str = _declare_option(
        "default", "Fit",
        "'default' finds classes on its own. 'paper' is the 2007 method as published.",
        None, choices=tuple(PRESETS),
    )
    n_classes: int | None = _declare_option(
        None, "Fit", "How many classes to make. None lets the image decide.",
        int, 1, MAX_CLUSTERS, choices=(None,),
    )
    context: Length = _declare_option(
        None, "Fit",
        "Find classes of neighborhoods of about this radius, such as tissues or land uses. 0 "
        "finds classes of pixels. None is 0, or is selected from the examples.",
        float, 0, 1024, choices=(None,), is_length=True,
    )
    discover: bool = _declare_option(
        False, "Fit",
        "With examples, make additional classes of the pixels that resemble none of them.", bool,
    )
    fit_pixels: int | str = _declare_option(
        "auto", "Fit",
        "How many pixels the fit reads. 'auto' is an evenly spread sample, or all of a small "
        "image. Raising it finds rarer classes, and is slower.",
        int, 100, _MAX_UINT64, choices=("auto", "all"),
    )
    seed: int = _declare_option(
        0, "Fit", "Seeds the sample and the random projections.", int, 0, _MAX_UINT64,
    )

    levelling: bool = _declare_option(
        False, "Features",
        "Undo the gain by which planes or images differ. Use it for lighting, bleaching or stain "
        "strength: it also erases a real change of signal.", bool,
    )
    denoise: str = _declare_option(
        "auto", "Features",
        "Average each pixel with those of its neighbors that differ only by noise, which keeps "
        "edges and thin lines. 'auto' does so when the image is noisy.",
        None, choices=("auto", "on", "off"),
    )
    sigma: Length = _declare_option(
        0.0, "Features",
        "Gaussian blur, in pixels. Raising it gives smoother regions and loses fine detail.",
        float, 0, 16, is_length=True,
    )
    transform: str = _declare_option(
        "auto", "Features",
        "Compress bright values. 'auto' takes the square root of an image or of a skewed table, "
        "and the logarithm of speckle, as in radar.",
        None, choices=("auto", "none", "sqrt", "log", "arcsinh"),
    )
    scaling: str = _declare_option(
        "auto", "Features",
        "'equal' gives every channel the same spread. 'auto' does so when their units differ, "
        "and raises the rare markers of sparse counts.",
        None, choices=("auto", "none", "equal"),
    )
    normalize_brightness: bool = _declare_option(
        False, "Features",
        "Divide each pixel by its brightness, so that shade and light fall in one class.", bool,
    )
    texture: Length = _declare_option(
        0.0, "Features",
        "Add local contrast within this many pixels as a feature. Raising it sees coarser texture.",
        float, 0, 16, is_length=True,
    )
    position_weight: float = _declare_option(
        0.0, "Features",
        "Add pixel coordinates as features. Raising it keeps distant regions apart.",
        float, 0, 100,
    )
    block: int = _declare_option(
        1, "Features",
        "Classify square blocks of this side instead of pixels. The paper uses 4.", int, 1, 8,
    )

    bins: int | None = _declare_option(
        None, "Method",
        "Bins in each histogram. Raising it resolves closer peaks. None is 128, or with the paper "
        "preset half the square root of the pixel count, up to 256.",
        int, 4, 4096, choices=(None,),
    )
    beta: float = _declare_option(
        0.0, "Method",
        "How far in from its edge the core of a cluster begins. Raising it makes the primary "
        "clusters smaller and denser. By default it changes no class.",
        float, 0, 1,
    )
    n_projections: int | None = _declare_option(
        None, "Method",
        "Projections kept from each frame. Raising it cuts the primary clusters along more lines. "
        "None is all, or with the paper preset the best tenth and at least 5.",
        int, 1, 1024, choices=(None,),
    )
    delta: float = _declare_option(
        0.0004, "Method",
        "The smallest fraction of the pixels that makes a cluster; by default, of at most 524,288. "
        "Raising it drops rare clusters.",
        float, 0, 1,
    )
    max_classes: int | None = _declare_option(
        20, "Method",
        "Clusters are divided until there are this many, for classes to be made of. Raising it "
        "allows finer splits. None divides none.",
        int, 1, MAX_CLUSTERS, choices=(None,),
    )
    reject_outliers: bool = _declare_option(
        False, "Method",
        "Leave pixels that lie beyond every cluster unclassified, with label 0.", bool,
    )
    epsilon: float = _declare_option(
        0.05, "Method",
        "How far past its own extent a cluster grows when outliers are rejected; giving it turns "
        "that on. Raising it leaves fewer pixels unclassified.",
        float, 0, 100,
    )
    # fmt: on

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            object.__setattr__(self, name, option.validate_value(name, getattr(self, name)))

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Apply the preset that `options` names, and override its values with `options`."""
        for name in options.keys() - OPTIONS.keys():
            suggestions = difflib.get_close_matches(name, OPTIONS, n=1) or list(OPTIONS)
            raise InputError(f"There is no option {name!r}. Try {', '.join(suggestions)}.")
        preset = OPTIONS["preset"].validate_value("preset", options.get("preset", cls.preset))
        if "epsilon" in options:
            options.setdefault("reject_outliers", True)
        return cls(**(PRESETS[preset] | options))

    def to_options(self) -> dict[str, Any]:
        """Return the minimal options from which `from_options` reproduces these values."""
        defaults = dataclasses.asdict(Parameters.from_options(preset=self.preset))
        defaults["preset"] = Parameters.preset
        values = dataclasses.asdict(self)
        options = {name: value for name, value in values.items() if value != defaults[name]}
        if "epsilon" in options:
            options["reject_outliers"] = self.reject_outliers
        return options

    @property
    def requested_cluster_count(self) -> int:
        """The number of clusters to reach by splitting, or 0 to split none."""
        return max(self.max_classes or 0, self.n_classes or 0)

    @property
    def is_paper_preset(self) -> bool:
        """Whether to follow the paper where no option applies: raw axes, boxes, no merging."""
        return self.preset == "paper"


OPTIONS: dict[str, OptionSpec] = {
    field.name: field.metadata["option"] for field in dataclasses.fields(Parameters)
}
"""The specification of each field of `Parameters`, in declaration order."""
