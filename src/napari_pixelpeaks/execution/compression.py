"""Fast compression of labels that wait in memory or on disk."""

from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from numcodecs import Blosc


class BufferedResult[T]:
    """The result of a task, held until the tasks of the neighboring tiles have run.

    A full row of tiles may wait at once, so an array of unsigned integers (labels) is compressed
    unless ``compress`` is false. Any other result is held unchanged.
    """

    def __init__(self, result: T, compress: bool = True) -> None:
        self._payload: T | bytes = result
        self._array_layout: tuple[tuple[int, ...], np.dtype] | None = None
        if compress and isinstance(result, np.ndarray) and result.dtype.kind == "u":
            self._payload = compress_labels(result)
            self._array_layout = result.shape, result.dtype

    def get_result(self) -> T:
        if self._array_layout is None:
            return cast(T, self._payload)
        return cast(T, decompress_labels(cast(bytes, self._payload), *self._array_layout))


def compress_labels(labels: np.ndarray) -> bytes:
    """Compress a contiguous array with bit-shuffled LZ4."""
    return _create_codec().encode(labels)


def decompress_labels(
    data: bytes | np.ndarray, shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    """Return the array of ``shape`` and ``dtype`` that `compress_labels` turned into ``data``."""
    return _create_codec().decode(data, np.empty(shape, dtype))


def _create_codec() -> "Blosc":
    from numcodecs import Blosc  # Slow to import, and small images never need it.

    return Blosc("lz4", clevel=1, shuffle=Blosc.BITSHUFFLE)
