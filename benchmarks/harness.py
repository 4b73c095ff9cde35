"""Timing, peak memory, Markdown tables and the command line, shared by the benchmarks."""

import argparse
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

PIXELPEAKS_COMMAND = (sys.executable, "-m", "napari_pixelpeaks")
_POLL_INTERVAL_SECONDS = 0.005


class ProcessUsage(NamedTuple):
    """The wall-clock time and the peak resident set size of a subprocess."""

    seconds: float
    peak_gigabytes: float


def time_call(function, repeat_count=1):
    """Call `function` `repeat_count` times, and return the minimum wall-clock seconds."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_subprocess(command, **popen_options):
    """Run `command` with its output discarded, and return its `ProcessUsage`."""
    arguments = [str(argument) for argument in command]
    start_time = time.perf_counter()
    peak_bytes = 0
    with psutil.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen_options
    ) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(_POLL_INTERVAL_SECONDS)
    if process.returncode:
        raise SystemExit(f"{arguments} exited with status {process.returncode}.")
    return ProcessUsage(time.perf_counter() - start_time, peak_bytes / 1e9)


def print_row(*values, float_format=".3g"):
    """Print one row of a Markdown table."""
    texts = [format(value, float_format if isinstance(value, float) else "") for value in values]
    print("|", " | ".join(texts), "|", flush=True)


def print_header(title, column_names):
    """Print `title` and the header of a Markdown table."""
    print(f"\n{title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def run_sections(description, sections):
    """Run the sections that the command line names, or all of them.

    `sections` maps each name to a function whose only argument is the value of ``--scale``.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="*", choices=sections, help="default: every section")
    parser.add_argument("--scale", type=float, default=1, help="factor on each image's side length")
    arguments = parser.parse_args()
    for name in arguments.sections or sections:
        sections[name](arguments.scale)
