"""Entry point of ``python -m napari_pixelpeaks``, which equals the ``pixelpeaks`` command."""

import sys

from napari_pixelpeaks.cli import main

if __name__ == "__main__":
    sys.exit(main())
