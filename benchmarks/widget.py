"""Measure the latency of the Segment widget on the 10-gigapixel sample.

    python benchmarks/widget.py          # with no display: xvfb-run python benchmarks/widget.py

A stall is an interval in which the GUI thread does not serve a 5 ms timer. It excludes three
activities that the plugin cannot shorten, and the longest run of each has its own row: drawing the
canvas, napari building the visuals of a new layer, and garbage collection.

On a busy machine, judge a stroke by the CPU time of the worker threads. With no graphics card, set
LP_NUM_THREADS=0, or Mesa's threads are counted among them.
"""

import gc
import itertools
import time
from functools import partial
from typing import NamedTuple

import napari
import numpy as np
import psutil
from harness import print_header, print_row
from napari.settings import get_settings
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest

PLUGIN_NAME = "napari-pixelpeaks"
ZOOM_LEVELS = {"zoomed in": 1, "half way": 1 / 16, "zoomed out": 1 / 160}
_STROKES_PER_ZOOM_LEVEL = 6
_PHASE_COUNT = 4
_TIMER_INTERVAL_MS = 5
_MIN_IDLE_WAIT_SECONDS = 0.3


class Latency(NamedTuple):
    """The time from an action to its effect, and the longest stall in that time."""

    seconds: float
    stall_seconds: float


class StrokeLatency(NamedTuple):
    """The time from releasing the mouse to a new result, and the longest stall of the stroke."""

    seconds: float
    worker_cpu_seconds: float
    stall_seconds: float


class EventLoopMonitor:
    """Runs the Qt event loop, and records stalls and the peak resident set size."""

    def __init__(self, viewer):
        self.peak_bytes = 0
        self.max_seconds_by_activity = {}
        self._start_time_by_activity = {}
        self._excluded_seconds = 0.0
        self._last_transition_time = 0.0

        draw_event = viewer.window._qt_viewer.canvas._scene_canvas.events.draw
        layer_events = viewer.layers.events
        self._exclude_between("drawing the canvas", draw_event, draw_event)
        self._exclude_between(
            "napari adding a layer", layer_events.inserting, layer_events.inserted
        )
        gc.callbacks.append(
            lambda phase, _: self._record_transition("garbage collection", phase == "start")
        )

    def measure_latency(self, action=None, until=None):
        """Call `action`, and run the event loop until `until` returns true at a timer tick."""
        event_loop, timer, process = QEventLoop(), QTimer(), psutil.Process()
        start_time = time.perf_counter()
        tick_times = [start_time - self._excluded_seconds]

        def record_tick():
            tick_times.append(time.perf_counter() - self._excluded_seconds)
            self.peak_bytes = max(self.peak_bytes, process.memory_info().rss)
            if until is None or until():
                event_loop.quit()

        timer.timeout.connect(record_tick)
        if action is not None:
            action()
        timer.start(_TIMER_INTERVAL_MS)
        event_loop.exec()
        timer.stop()
        stalls = [current - previous for previous, current in itertools.pairwise(tick_times)]
        return Latency(time.perf_counter() - start_time, max(stalls))

    def _exclude_between(self, activity, start_event, end_event):
        start_event.connect(lambda _: self._record_transition(activity, True), position="first")
        end_event.connect(lambda _: self._record_transition(activity, False), position="last")

    def _record_transition(self, activity, is_start):
        """Record the start or end of an excluded activity. Overlapping ones are counted once."""
        now = time.perf_counter()
        if self._start_time_by_activity:
            self._excluded_seconds += now - self._last_transition_time
        self._last_transition_time = now
        if is_start:
            self._start_time_by_activity[activity] = now
        else:
            seconds = now - self._start_time_by_activity.pop(activity, now)
            previous_max = self.max_seconds_by_activity.get(activity, 0)
            self.max_seconds_by_activity[activity] = max(previous_max, seconds)


class WidgetBenchmark:
    """Operates the widget in `viewer`. Each ``measure_*`` method times one kind of interaction."""

    def __init__(self, viewer):
        self.viewer = viewer
        self.camera = viewer.scene.camera
        _, self.widget = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Segment")
        self.controller = self.widget.controller
        self.monitor = EventLoopMonitor(viewer)

    def warm_up(self):
        """Compile the kernels with one fit, then open the sample again."""
        open_sample = partial(self.viewer.open_sample, PLUGIN_NAME, "huge")
        self._run_until_idle(open_sample)
        self._run_until_idle(self.widget.segment_button.native.click)
        self._run_until_idle(self.viewer.layers.clear)
        self._run_until_idle(open_sample)
        self.monitor.max_seconds_by_activity.clear()

    def measure_fit(self):
        """Return the seconds to the draft labels and to the final fit, and the longest stall."""
        draft = self._run_until_new_result(self.widget.segment_button.native.click)
        remainder = self.monitor.measure_latency(until=lambda: not self.controller.is_busy)
        stall_seconds = max(draft.stall_seconds, remainder.stall_seconds, self._run_until_idle())
        return draft.seconds, draft.seconds + remainder.seconds, stall_seconds

    def measure_slider_stall(self):
        """Return the longest stall of a step of the class count slider."""
        slider = self.widget.classes_view.class_count_slider
        return max(
            self.monitor.measure_latency(partial(setattr, slider, "value", count)).stall_seconds
            for count in range(2, slider.max + 1)
        )

    def measure_zoom_stall(self):
        """Double the zoom eight times, and return the longest stall."""
        zooms = [self.camera.zoom * 2**exponent for exponent in range(1, 9)]
        return max(self._run_until_idle(partial(self._set_zoom, zoom)) for zoom in zooms)

    def measure_phase_stall(self):
        """Display each phase, and return the longest stall."""
        select_row = self.widget.method_view.phase_table.selectRow
        return max(self._run_until_idle(partial(select_row, row)) for row in range(_PHASE_COUNT))

    def measure_strokes(self):
        """Return a `StrokeLatency` for each zoom level: the median times and the longest stall."""
        training_view = self.widget.training_view
        self.widget.tabs.setCurrentWidget(training_view.native.parent().parent())
        brush_panel = training_view.brush_panel
        brush_panel.class_names_edit.value = "first, second, third"
        brush_panel.add_button.native.click()

        rng = np.random.default_rng(0)
        latency_by_zoom = {}
        for name, zoom in ZOOM_LEVELS.items():
            self.monitor.measure_latency(partial(self._set_zoom, zoom), self._is_idle)
            latencies = []
            for stroke_index in range(_STROKES_PER_ZOOM_LEVEL):
                brush_panel.select_class(stroke_index % 3 + 1)
                latencies.append(self._paint_stroke(rng))
            seconds, cpu_seconds, stall_seconds = np.transpose(latencies)
            latency_by_zoom[name] = StrokeLatency(
                np.median(seconds), np.median(cpu_seconds), stall_seconds.max()
            )
        return latency_by_zoom

    def _paint_stroke(self, rng):
        """Drag the mouse at a random position. The stroke is short, to stay in one class."""
        canvas = self.viewer.window._qt_viewer.canvas.native
        x, y = (int(rng.uniform(0.3, 0.7) * side) for side in (canvas.width(), canvas.height()))
        path = [QPoint(x + offset, y + offset) for offset in range(0, 40, 10)]
        button = Qt.MouseButton.LeftButton
        drag_actions = [
            partial(QTest.mousePress, canvas, button, pos=path[0]),
            *(partial(QTest.mouseMove, canvas, point) for point in path[1:]),
        ]
        latencies = [self.monitor.measure_latency(action) for action in drag_actions]

        start_cpu_seconds = get_worker_cpu_seconds()
        release = self._run_until_new_result(
            partial(QTest.mouseRelease, canvas, button, pos=path[-1])
        )
        cpu_seconds = get_worker_cpu_seconds() - start_cpu_seconds
        latencies += [release, self.monitor.measure_latency(until=self._is_idle)]
        stall_seconds = max(latency.stall_seconds for latency in latencies)
        return StrokeLatency(release.seconds, cpu_seconds, stall_seconds)

    def _run_until_idle(self, action=None):
        """Call `action`, wait until the widget has no more work, and return the longest stall."""
        min_end_time = time.perf_counter() + _MIN_IDLE_WAIT_SECONDS
        latency = self.monitor.measure_latency(
            action, until=lambda: time.perf_counter() > min_end_time and self._is_idle()
        )
        return latency.stall_seconds

    def _run_until_new_result(self, action):
        previous_step = self.controller.current_step
        return self.monitor.measure_latency(
            action, until=lambda: self.controller.current_step is not previous_step
        )

    def _is_idle(self):
        return self.controller.is_idle

    def _set_zoom(self, zoom):
        self.camera.zoom = zoom


def get_worker_cpu_seconds():
    """Return the CPU time of every thread of this process except the calling one."""
    return time.process_time() - time.thread_time()


def format_milliseconds(seconds):
    return f"{seconds * 1000:.0f} ms"


def main():
    get_settings(path=None)  # Leaves the user's saved settings unchanged.
    viewer = napari.Viewer()
    viewer.window.resize(1366, 730)
    benchmark = WidgetBenchmark(viewer)
    benchmark.warm_up()

    stalls = {}
    draft_seconds, fit_seconds, stalls["fitting"] = benchmark.measure_fit()
    zoomed_out_slider_stall = benchmark.measure_slider_stall()
    stalls["zooming in"] = benchmark.measure_zoom_stall()
    slider_stall = max(zoomed_out_slider_stall, benchmark.measure_slider_stall())
    stalls["changing phase"] = benchmark.measure_phase_stall()
    stroke_latencies = benchmark.measure_strokes()
    stalls["painting"] = max(latency.stall_seconds for latency in stroke_latencies.values())

    print_header("The Segment widget", ["What", "Measured", "Budget"])
    print_row("draft on screen", f"{draft_seconds:.2f} s", "3 s")
    print_row("finished fit", f"{fit_seconds:.2f} s", "8 s")
    print_row("slowest slider step", format_milliseconds(slider_stall), "100 ms")
    for zoom_name, latency in stroke_latencies.items():
        text = f"{latency.seconds:.2f} s ({latency.worker_cpu_seconds:.2f} s of CPU in workers)"
        print_row(f"map follows a stroke, {zoom_name}", text, "0.5 s")
    for interaction, seconds in stalls.items():
        print_row(f"longest stall, {interaction}", format_milliseconds(seconds), "200 ms")
    # A copy, because a garbage collection while printing can add an entry.
    for activity, seconds in benchmark.monitor.max_seconds_by_activity.copy().items():
        print_row(f"excluded: {activity}", format_milliseconds(seconds), "")
    print_row("peak memory", f"{benchmark.monitor.peak_bytes / 1e9:.2f} GB", "1.5 GB")
    viewer.close()


if __name__ == "__main__":
    main()
