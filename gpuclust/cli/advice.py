"""Advice on parameters, worded as options of the command line."""

import math
from typing import Any

from gpuclust.cli.options import EARTH_RADIUS_METRES
from gpuclust.errors import DegenerateWarning

DISTANCES = ("eps", "max_eps", "cluster_selection_epsilon", "distance_threshold")


def in_options(warning: DegenerateWarning) -> str:
    settings = [_setting(name, value, warning.metric) for name, value in warning.settings.items()]
    return warning.worded(_option(warning.parameter), settings)


def distance_text(distance: float, metric: Any) -> str:
    """To three digits, as `parse_distance` reads it."""
    scale, unit = (EARTH_RADIUS_METRES, "m") if metric == "haversine" else (1, "")
    return f"{float(f'{distance * scale:.3g}'):.12g}{unit}"


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _setting(name: str, value: Any, metric: Any) -> str:
    if value in (None, "auto", math.inf):
        return f"no {_option(name)}"
    return f"{_option(name)} {distance_text(value, metric) if name in DISTANCES else value}"
