"""The undo stack, and the latest step of each image that was segmented earlier."""

from collections import deque
from collections.abc import Callable, Sequence

from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.gui.state.step import HistoryStep
from napari_pixelpeaks.limits import get_limits

_MAX_UNDO_COUNT = 30


class UndoHistory:
    """A bounded stack of steps, of which only the newest retain their fits.

    When a step on another image is pushed, the previous step is also archived, so that its edits
    are available if its image is segmented again.
    """

    def __init__(self) -> None:
        self._steps: deque[HistoryStep] = deque(maxlen=_MAX_UNDO_COUNT + 1)
        self._archived_steps: list[HistoryStep] = []

    @property
    def steps(self) -> Sequence[HistoryStep]:
        """The undo stack, oldest first."""
        return self._steps

    @property
    def last_step(self) -> HistoryStep | None:
        return self._steps[-1] if self._steps else None

    @property
    def other_image_steps(self) -> list[HistoryStep]:
        """The latest step of each image other than that of `last_step`."""
        last_step = self.last_step
        return [
            step
            for step in self._archived_steps
            if last_step is None or not step.request.has_same_image(last_step.request)
        ]

    def find_latest_step(self, request: SegmentationRequest) -> HistoryStep | None:
        """Return the latest step on the image of ``request``, which may be an archived one."""
        for step in (self.last_step, *reversed(self._archived_steps)):
            if step and request.has_same_image(step.request):
                return step
        return None

    def push_step(self, step: HistoryStep, *, replace_last: bool = False) -> None:
        last_step = self.last_step
        if replace_last:
            self._steps.pop()
        elif last_step and not step.request.has_same_image(last_step.request):
            self.discard_archived_steps(last_step.request.has_same_image)
            self._archived_steps.append(last_step.without_fit())
        self._steps.append(step)
        self._evict_old_fits()

    def pop_step(self) -> None:
        self._steps.pop()

    def clear_steps(self) -> None:
        """Empty the undo stack. Archived steps are retained."""
        self._steps.clear()

    def discard_archived_steps(self, predicate: Callable[[SegmentationRequest], bool]) -> None:
        """Remove the archived steps whose request satisfies ``predicate``."""
        self._archived_steps = [
            step for step in self._archived_steps if not predicate(step.request)
        ]

    def _evict_old_fits(self) -> None:
        """Release all but the newest ``max_undo_fits`` distinct fits. Steps can share a fit."""
        fits = dict.fromkeys(step.result.fit for step in reversed(self._steps) if step.result.fit)
        evicted_fits = list(fits)[get_limits().max_undo_fits :]
        for index, step in enumerate(list(self._steps)):
            if step.result.fit in evicted_fits:
                self._steps[index] = step.without_fit()
