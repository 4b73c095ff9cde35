"""Pickling of the objects that users hold, whose labels may be in temporary stores."""

import pickle


class SelfContainedPickle:
    """A mixin whose pickle includes its temporary stores, and so outlives the original object."""

    def __getstate__(self) -> bytes:
        # zarr is slow to import.
        from napari_pixelpeaks.execution.temporary_store import pickle_with_stores

        return pickle_with_stores(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
