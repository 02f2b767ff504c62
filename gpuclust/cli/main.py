"""The `gpuclust` program: finding subcommands, and turning errors and signals into one sentence each."""

import atexit
import gc
import pkgutil
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from importlib import import_module
from typing import Annotated, Any, TextIO, cast

import typer

import gpuclust
from gpuclust.cli import commands
from gpuclust.cli.advice import in_options
from gpuclust.cli.mechanism import COMMANDS, Stopped
from gpuclust.cli.terminal import printable
from gpuclust.errors import DegenerateWarning, DeviceError
from gpuclust.io.urls import redact

# Anything else is a fault of ours, whose traceback a bug report needs.
USER_ERRORS = (ValueError, OSError, MemoryError, ImportError, DeviceError)


def main(arguments: Sequence[object] | None = None) -> int:
    """Run a command line (by default the process's own) and return its exit status."""
    words = [str(word) for word in (sys.argv[1:] if arguments is None else arguments)] or ["--help"]
    if arguments is None:
        _collect_garbage_less()
    try:
        with _stopping_on_signals(), _hiding_secrets(words), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _build(words[0])(words, prog_name="gpuclust")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Stopped as stop:
        _say(f"Stopped by {stop.signal.name}.")
        return 128 + stop.signal
    except USER_ERRORS as error:
        _say(f"Error: {_describe(error)}")
        return 1
    return 0


def _collect_garbage_less() -> None:
    """Full collections walk every object that the imports made, which is a quarter of a small run.

    So make them rare, and skip those at exit. Young garbage is collected as often as before.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def _build(chosen: str) -> typer.Typer:
    """The application. Only the chosen subcommand gets its options, as building them all would slow every start."""
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback(help="Exact, fast clustering of large embedding sets, on CPUs and NVIDIA GPUs.")(_program)
    for name, entry in sorted(COMMANDS.items()):
        app.command(name, help=entry.help)(entry.callback() if name == chosen else lambda: None)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpuclust {gpuclust.__version__}")
        raise typer.Exit


def _program(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Options that come before a subcommand."""


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        raise Stopped(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _hiding_secrets(words: Sequence[str]) -> Iterator[None]:
    """Keep the URLs' secrets out of what others write too: Typer's usage errors, libraries' logs and tracebacks."""
    if not any("://" in word for word in words):
        yield
        return
    with redirect_stderr(cast(TextIO, _Redacting(sys.stderr))):
        try:
            yield
        except USER_ERRORS:
            raise
        except Exception:
            print(traceback.format_exc(), end="", file=sys.stderr)
            raise SystemExit(1) from None


class _Redacting:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(redact(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error) or ("Out of memory; set a lower --memory." if isinstance(error, MemoryError) else repr(error))


def _show_warning(message: Warning | str, *_where: Any, **_more: Any) -> None:
    _say(f"Warning: {in_options(message) if isinstance(message, DegenerateWarning) else message}")


def _say(text: str) -> None:
    print(printable(redact(text)), file=sys.stderr)
