"""Filling the templates in page/."""

import json
from typing import Any, NamedTuple

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs


class Figure(NamedTuple):
    name: str
    value: str
    remark: str = ""


class Heading(NamedTuple):
    """What the caller knows of a run besides its rows."""

    title: str
    facts: dict[str, str]
    invalid_rows: int = 0


def render(template: str, heading: Heading, counts: list[Figure], data: dict[str, Any], **values: Any) -> bytes:
    """The page. `data` is plain JSON for its scripts.

    All of it may hold users' text. The templates escape that, and the scripts only ever set it as text.
    """
    loader = jinja2.PackageLoader(__package__, "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    # Only "<" can end a script element early, and in JSON it occurs only inside strings.
    encoded = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")
    if heading.invalid_rows:
        counts = [*counts, Figure("invalid", f"{heading.invalid_rows:,}", "left out")]
    page = environment.get_template(template).render(
        heading=heading,
        counts=counts,
        data=encoded,
        plotly=get_plotlyjs(),
        source=lambda name: loader.get_source(environment, name)[0],
        **values,
    )
    return page.encode(errors="replace")


def count_of(number: int, thing: str, remark: str = "") -> Figure:
    return Figure(thing + "s" * (number != 1), f"{number:,}", remark)


def listed(values: dict[str, Any]) -> str:
    """Parameters or figures in one line."""
    shown = {name: value for name, value in values.items() if name not in ("verbose", "device")}
    return ", ".join(f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v}" for k, v in shown.items())


def rounded(values: np.ndarray) -> list[float | None]:
    """To four digits, and None where a value is not finite."""
    return [float(f"{value:.4g}") if abs(value) < np.inf else None for value in values.tolist()]
