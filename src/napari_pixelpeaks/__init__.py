"""Segment images of any size, with no training and no class count.

The public names are listed in ``__init__.pyi``. Each is imported on first access, so importing the
package loads neither Qt nor the numerical libraries.
"""

from importlib.metadata import version

import lazy_loader

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("napari-pixelpeaks")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
