"""Errors and warnings that the user can mend. The command line prints them without a traceback."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

UNPLACED = "the input"


class RowError(ValueError):
    """One row cannot be used. Whoever knows where the row came from raises it again with that place."""

    def __init__(self, row: int, cause: str, source: str = UNPLACED) -> None:
        super().__init__(row, cause, source)
        self.row, self.cause, self.source = row, cause, source

    def at(self, renumber: Callable[[int], int]) -> "RowError":
        """The error with its row counted in a larger whole, unless it names its file already."""
        return RowError(int(renumber(int(self.row))), self.cause) if self.source == UNPLACED else self

    def __str__(self) -> str:
        return f"Row {self.row} of {self.source} {self.cause}."


class BudgetError(MemoryError):
    """The job needs more memory than the budget allows."""


class DeviceError(RuntimeError):
    """The device that was asked for cannot be used."""


class DegenerateWarning(UserWarning):
    """A result is nearly all noise, one cluster, or all singletons. `settings` holds parameters to set instead.

    `tried` says whether settings were tried on the rows. Distances among them are under `metric`.
    """

    def __init__(self, finding: str, parameter: str, settings: dict[str, Any], tried: bool, metric: Any) -> None:
        super().__init__(finding, parameter, settings, tried, metric)
        self.finding, self.parameter, self.settings, self.tried, self.metric = self.args

    def __str__(self) -> str:
        return self.worded(self.parameter, [f"{name}={value!r}" for name, value in self.settings.items()])

    def worded(self, parameter: str, settings: list[str]) -> str:
        """The message, with the parameter and the settings as the user would write them."""
        if settings:
            return f"{self.finding} {'Use' if self.tried else 'Try'} {' and '.join(settings)}."
        if self.tried:
            return f"{self.finding} No other {parameter} that was tried does better, so the rows may have no clusters."
        return f"{self.finding} Change {parameter}, unless the rows have no clusters."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs {module.partition(".")[0]}: run pip install ".[{extra}]" in a clone of gpuclust.'
        ) from error
