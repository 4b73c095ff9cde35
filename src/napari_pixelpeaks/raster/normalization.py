"""A per-channel correction of illumination, stain strength or units (the `levelling` option)."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class IntensityNormalization:
    """The mapping ``value -> gain * value**power + shift``.

    A power other than 1 is a gain on optical density, and a shift keeps a camera offset fixed
    under a gain. Each array has the shape (channels, T, Z), with length 1 along an axis over which
    the mapping is constant.
    """

    gains: np.ndarray
    powers: np.ndarray
    shifts: np.ndarray | None = None

    @property
    def is_uniform(self) -> bool:
        """Whether every frame and plane has the same mapping."""
        return self.gains.shape[1:] == (1, 1)

    @property
    def gains_text(self) -> str:
        """The range of the gains in words, for notes."""
        if (self.powers != 1).any():
            return f"{format_gains(self.powers)} on optical density"
        return format_gains(self.gains)

    def to_provenance(self) -> dict[str, Any]:
        """Return the arrays that have an effect, as nested (channels, T, Z) lists for JSON."""
        provenance = {"gains": self.gains.tolist()}
        if (self.powers != 1).any():
            provenance["powers"] = self.powers.tolist()
        if self.shifts is not None:
            provenance["shifts"] = self.shifts.tolist()
        return provenance

    def compose_with(self, outer: IntensityNormalization) -> IntensityNormalization:
        """Return the mapping that applies this one and then `outer`.

        If this one has shifts, the powers of `outer` must all be 1.
        """
        gains = outer.gains * self.gains**outer.powers
        shifts = outer.shifts
        if self.shifts is not None:
            shifts = outer.gains * self.shifts + (0 if shifts is None else shifts)
        if shifts is not None:
            shifts = np.broadcast_to(shifts, gains.shape)
        return IntensityNormalization(gains, self.powers * outer.powers, shifts)

    def compute_inverse(self) -> IntensityNormalization:
        """Return the inverse of a mapping that has no shifts."""
        return IntensityNormalization(self.gains ** (-1 / self.powers), 1 / self.powers)

    def normalize_values(
        self, values: np.ndarray, frame_indices: np.ndarray, plane_indices: np.ndarray
    ) -> np.ndarray:
        """Return a normalized floating-point copy of the (channels, ...) `values`.

        The indices must broadcast to ``values.shape[1:]``. A power preserves the sign of a value.
        """
        _, frame_count, plane_count = self.gains.shape
        index = (
            slice(None),
            frame_indices.clip(0, frame_count - 1),
            plane_indices.clip(0, plane_count - 1),
        )
        normalized = copy_as_float(values)
        with np.errstate(over="ignore", invalid="ignore"):  # No-data pixels may hold any value.
            if (self.powers != 1).any():
                powers = self.powers[index].astype(normalized.dtype)
                np.copysign(np.abs(normalized) ** powers, normalized, out=normalized)
            normalized *= self.gains[index].astype(normalized.dtype)
            if self.shifts is not None:
                normalized += self.shifts[index].astype(normalized.dtype)
        return normalized


def copy_as_float(values: np.ndarray) -> np.ndarray:
    """Return a C-ordered copy of `values` as float32, or as float64 if their dtype needs it."""
    return values.astype(np.result_type(values.dtype, np.float32), order="C")


def format_gains(gains: np.ndarray) -> str:
    """Describe the range of `gains`, as in "a gain of 2" or "gains of 1 to 2.5"."""
    return _format_range(gains, "a gain", "gains")


def format_gain_note(difference_text: str, gains_text: str, function_name: str = "fit") -> str:
    """Return the note on a gain that is not applied.

    `difference_text` is a clause such as "the planes of a.tif differ", and `function_name` is the
    function whose `levelling` option would apply the gain.
    """
    return (
        f"Values are used as stored, although {difference_text}, which {gains_text} would undo. "
        f"If the cause is lighting or stain and not signal, {function_name} with `levelling=True`."
    )


def format_offset_note(difference_text: str, offsets: np.ndarray) -> str:
    """Return the note on `offsets`, which are never corrected. See `format_gain_note`."""
    offsets_text = _format_range(offsets, "an offset", "offsets")
    return (
        f"Values are used as stored, although {difference_text} by {offsets_text}. If the cause "
        "is background and not signal, subtract it first: `levelling=True` undoes only gains."
    )


def _format_range(values: np.ndarray, singular: str, plural: str) -> str:
    """Describe the minimum and maximum of `values` to three significant digits."""
    # Reformatting avoids the exponent that ".3g" alone would give from 1000 upward.
    minimum, maximum = (f"{float(f'{value:.3g}'):g}" for value in (values.min(), values.max()))
    if minimum == maximum:
        return f"{singular} of {minimum}"
    return f"{plural} of {minimum} to {maximum}"
