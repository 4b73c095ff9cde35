"""The public class edits, which a model and a label map share."""

from abc import ABC, abstractmethod
from typing import Self

from napari_pixelpeaks.model.legend import ClassKey, Legend
from napari_pixelpeaks.parameters import OPTIONS


class ClassEditable(ABC):
    """An immutable object with a `Legend`. Each edit returns a new object."""

    legend: Legend

    @abstractmethod
    def with_classes(self, n_classes: int) -> Self:
        """Return a copy at another cut of the cluster hierarchy."""

    def merged(self, *classes: ClassKey) -> Self:
        """Return a copy in which these classes, given by code or name, are one class."""
        return self._with_partition(self.legend.merge_classes(classes))

    def split(self, which: ClassKey) -> Self:
        """Return a copy in which this class, given by code or name, is two classes."""
        return self._with_partition(self.legend.split_class(which))

    def renamed(self, which: ClassKey, name: str) -> Self:
        """Return a copy in which this class, given by code or name, has another name."""
        return self._with_legend(self.legend.rename_class(which, name))

    def styled(
        self,
        which: ClassKey,
        *,
        code: int | None = None,
        color: str | None = None,
        pin: bool = True,
    ) -> Self:
        """Return a copy in which this class has another code or color.

        Parameters
        ----------
        which
            The current code of the class, or its name.
        code
            Its value in the labels and every export, from 1 to 65535. A class that has this code
            moves to an unused one, unless it was named or styled itself, which is an error.
        color
            Such as "#1f78b4", "#abc" or "red".
        pin
            By default, the class keeps its code and color through later edits and refits. With
            False they are only defaults, which a later edit may change.
        """
        return self._with_legend(self.legend.style_class(which, code, color, pin))

    @abstractmethod
    def _with_legend(self, legend: Legend) -> Self:
        """Return a copy with ``legend``."""

    def _with_partition(self, legend: Legend) -> Self:
        """Return a copy with a legend whose classes contain different clusters."""
        return self._with_legend(legend)


def validate_n_classes(n_classes: object) -> int:
    """Return the argument of `ClassEditable.with_classes` as an int, or raise `InputError`."""
    return OPTIONS["n_classes"]._replace(choices=()).validate_value("n_classes", n_classes)
