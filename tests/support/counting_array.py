"""A chunked array that counts how often each of its chunks is read."""

import itertools
from collections import Counter


class ReadCountingArray:
    """Wraps ``array`` as if stored in ``chunks``. ``reads`` counts the reads by chunk index."""

    def __init__(self, array, chunks):
        self.array = array
        self.chunks = chunks
        self.shape = array.shape
        self.dtype = array.dtype
        self.ndim = array.ndim
        self.reads = Counter()

    def __getitem__(self, window):
        chunk_indices_by_axis = [
            {position // chunk_size for position in range(size)[span]}
            for span, size, chunk_size in zip(window, self.shape, self.chunks, strict=True)
        ]
        self.reads.update(itertools.product(*chunk_indices_by_axis))
        return self.array[window]
