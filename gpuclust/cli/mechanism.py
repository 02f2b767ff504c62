"""The two decorators that make subcommands. Importing this module costs nothing but Typer.

A subcommand is a function whose parameters are its own Typer options and whose docstring is its help. It asks for
shared things by the name of a parameter, which the mechanism replaces with their options:

    source   INPUT and the options that say how to read it; it gets an `Input`
    out      -o and --overwrite; it gets an `Output`, published if the function returns. It may default to None
    run      OUT and --input; it gets the finished `Run` in that folder

The annotations of those three parameters and of the result are never evaluated, so they may name classes that are
imported under TYPE_CHECKING. Every subcommand also gets --memory and --threads. One with a parameter
`scheduler: Scheduler` runs under that Dask scheduler.
"""

from __future__ import annotations

import inspect
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from inspect import Parameter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from gpuclust.cli import options
from gpuclust.cli.terminal import printable
from gpuclust.config import config_context

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output

Function = TypeVar("Function", bound=Callable[..., Any])

# The fields of ReadOptions.
READING = {
    "input_format": options.InputFormat,
    "delimiter": options.Delimiter,
    "decimal": options.Decimal,
    "header": options.Header,
    "skip_rows": options.SkipRows,
}


class Stopped(BaseException):
    """SIGINT or SIGTERM arrived. It is no KeyboardInterrupt, which Typer would swallow."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


class Command(NamedTuple):
    name: str
    help: str
    parameters: Callable[[], list[Parameter]]
    body: Callable[..., str | None]
    fits: bool

    def callback(self) -> Callable[..., None]:
        """The function for Typer, with the shared parameters spelt out as options."""
        asked = self.parameters()
        needs_folder = any(parameter.name == "out" and parameter.default is Parameter.empty for parameter in asked)

        def call(memory: str | None, threads: int | None, **values: Any) -> None:
            with config_context(memory, threads, values.get("scheduler")), ExitStack() as stack:
                _open_shared(self, {parameter.name for parameter in asked}, values, stack)
                summary = self.body(**values)
                account = _account(values)
            _print_summary(summary, account, is_table=not needs_folder)

        spelt = [option for parameter in asked for option in _spell_out(parameter, needs_folder)]
        spelt += [_option("memory", options.Memory), _option("threads", options.Threads)]
        call.__signature__ = inspect.Signature(spelt)  # type: ignore[attr-defined]
        call.__annotations__ = {option.name: option.annotation for option in spelt}
        return call


COMMANDS: dict[str, Command] = {}


def command(name: str, *, fits: bool = False) -> Callable[[Function], Function]:
    """Register a plain subcommand. Text that it returns is printed once its output is in place.

    One that `fits` saves a model of clusters, and so may replace an earlier fit without --overwrite.
    """

    def register(function: Function) -> Function:
        COMMANDS[name] = Command(name, inspect.getdoc(function) or "", lambda: _parameters(function), function, fits)
        return function

    return register


def estimator_command(
    name: str,
    *,
    weights: bool = False,
    target: bool = False,
    graph: bool = False,
    categorical: Literal["encode", "strings"] | None = None,
    extras: Callable[[Any, Output], None] | None = None,
    job: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Register a function that returns an unfitted estimator, as a subcommand that fits it and writes the results.

    The estimator's `random_state`, `device` and `verbose` are set from --seed, --device and --quiet. If its `metric`
    is "haversine", the input is read as degrees and its distances are written in metres.

    weights      adds --weights, which reaches `fit_table` as `sample_weight`
    target       adds a required --target, which reaches `fit_table` as `y`
    graph        adds --graph, a saved KnnGraph, which reaches `fit_table` as `graph`
    categorical  adds --categorical. With "encode", rows pass through a ValueDifferenceEncoder fitted on the target.
                 With "strings", the estimator gets an object array in which those columns (by default, all that
                 hold text) are strings and the others floats.
    extras       is called with the fitted model and the Output, to add files or entries of run.json
    job          makes the object that runs the fit, in place of FitJob
    """

    def register(function: Function) -> Function:
        own = inspect.signature(function).parameters

        def parameters() -> list[Parameter]:
            return [
                _option("source", None, Parameter.empty),
                *(parameter for parameter in _parameters(function) if parameter.name != "source"),
                _option("out", None, Parameter.empty),
                *([_option("target", options.Target, Parameter.empty)] if target else []),
                *([_option("categorical", options.Categorical)] if categorical else []),
                *([_option("weights", options.Weights)] if weights else []),
                *([_option("graph", options.Graph)] if graph else []),
                _option("sample", options.Sample),
                _option("labels_format", options.LabelsFormat, "parquet"),
                _option("seed", options.Seed, 0),
                _option("device", options.Device, "auto"),
                _option("scheduler", options.Scheduler),
                _option("resume", options.Resume, False),
                _option("checkpoint_seconds", options.CheckpointSeconds, 10),
                _option("quiet", options.Quiet, False),
            ]

        def body(**values: Any) -> str:
            from gpuclust.cli.fitting import FitJob

            model = function(**{key: values[key] for key in own})
            shared = {key: value for key, value in values.items() if key in FitJob.__dataclass_fields__}
            return (job or FitJob)(model, categories_as=categorical, extras=extras, **shared).run()

        COMMANDS[name] = Command(name, inspect.getdoc(function) or "", parameters, body, fits=True)
        return function

    return register


def _option(name: str, annotation: Any, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    def resolved(parameter: Parameter) -> Any:
        postponed = isinstance(parameter.annotation, str) and parameter.name not in ("source", "out", "run")
        return eval(parameter.annotation, function.__globals__) if postponed else parameter.annotation

    return [_option(p.name, resolved(p), p.default) for p in inspect.signature(function).parameters.values()]


def _spell_out(parameter: Parameter, needs_folder: bool) -> list[Parameter]:
    match parameter.name:
        case "source":
            texts = [_option("source_text", options.Text), _option("source_text_file", options.TextFile)]
            return [
                _option("source", options.Locations, Parameter.empty),
                _option("source_columns", options.Columns),
                _option("source_id", options.IdColumn),
                _option("source_no_id", options.NoId, False),
                *(texts if needs_folder else []),
                _option("source_skip_invalid", options.SkipInvalid, False),
                _option("source_standardize", options.Standardize, False),
                *(_option(f"source_{name}", annotation) for name, annotation in READING.items()),
            ]
        case "out":
            return [
                _option("out", options.OutFolder, parameter.default),
                _option("overwrite", options.Overwrite, False),
            ]
        case "run":
            return [_option("run", options.RunFolder, Parameter.empty), _option("run_input", options.MovedInput)]
    return [parameter]


def _open_shared(command: Command, asked: set[str], values: dict[str, Any], stack: ExitStack) -> None:
    """Replace the values of the options that `_spell_out` added with the objects that they describe."""
    given = {key: value for key, value in values.items() if key in asked - {"source", "out", "run"}}
    overwrite = values.pop("overwrite") if "out" in asked else False
    if "run" in asked:
        from gpuclust.cli.runs import Run

        values["run"] = Run(values["run"], values.pop("run_input"))
    if values.get("out") is not None:
        from gpuclust.cli.output import Output

        # Before the input, which may take minutes to open, so that a folder in use is refused at once.
        values["out"] = stack.enter_context(Output(values["out"], command.name, fits=command.fits, overwrite=overwrite))
        values["out"].record["options"] = given
    if "source" in asked:
        from gpuclust.cli.inputs import naming_files

        values["source"] = _open_input(values)
        stack.enter_context(naming_files(values["source"]))
        if values.get("out") is not None:
            values["out"].source = values["source"]


def _open_input(values: dict[str, Any]) -> Input:
    from gpuclust.cli.inputs import Input
    from gpuclust.io.options import ReadOptions

    id_column, no_id = values.pop("source_id"), values.pop("source_no_id")
    if no_id and id_column is not None:
        raise ValueError("Give --id or --no-id, not both.")
    source = Input(
        values["source"],
        values.pop("source_columns"),
        id_column,
        find_id=not no_id,
        reading=ReadOptions(**{name: values.pop(f"source_{name}") for name in READING}),
        skip_invalid=values.pop("source_skip_invalid"),
        standardize=values.pop("source_standardize"),
    )
    source.use_texts(values.pop("source_text", None), values.pop("source_text_file", None))
    return source


def _account(values: dict[str, Any]) -> list[str]:
    """The lines that tell what the command read."""
    source = values.get("source") or getattr(values.get("out"), "source", None)
    if source is None:
        return []
    from gpuclust.cli.account import account_of

    source.require_unchanged()
    return account_of(source)


def _print_summary(summary: str | None, account: list[str], is_table: bool) -> None:
    """The account goes before the last line, which says where the results are, but never into a printed table."""
    lines, told = summary.split("\n") if summary else [], [printable(line) for line in account]
    if is_table:
        print(*told, sep="\n", end="\n" * bool(told), file=sys.stderr)
    else:
        lines[-1:-1] = told
    if lines:
        print("\n".join(lines))
