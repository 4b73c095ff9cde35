"""The ``pixelpeaks`` command-line interface.

`parser` builds an argparse parser from the table in `commands` and the flag groups in
`input_options` and `output_options`. `fit`, `apply`, `measure` and `view` implement the
subcommands. They are imported only after parsing, so ``--help`` and usage errors do not load
numba, dask or pandas.
"""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from napari_pixelpeaks.cli.terminal import print_error
from napari_pixelpeaks.errors import InputError

_EXIT_SUCCESS = 0
_EXIT_FAILURE = 1
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv`` (default: ``sys.argv[1:]``) and return its exit code.

    A usage error, ``--help`` and ``--version`` raise `SystemExit`, as usual with argparse.
    """
    # Skip the garbage collection at exit, which is slow once numba and pandas are loaded.
    atexit.register(gc.freeze)
    try:
        # Imported here, so that Ctrl-C during this slow import is handled below.
        from napari_pixelpeaks.cli.parser import parse_arguments

        arguments = parse_arguments(argv)
        run_command = arguments.command.import_handler()
        run_command(arguments)
    except BrokenPipeError:
        # Python flushes standard output at exit, which would raise the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        print_error("Standard output was closed before the table was printed.")
        return _EXIT_BROKEN_PIPE
    except (InputError, OSError) as error:
        print_error(str(error))
        return _EXIT_FAILURE
    except MemoryError:
        print_error("Out of memory. Use fewer `channels`, or fewer threads with DASK_NUM_WORKERS.")
        return _EXIT_FAILURE
    except KeyboardInterrupt:
        print_error("Interrupted. No unfinished file was left behind.")
        return _EXIT_INTERRUPTED
    return _EXIT_SUCCESS
