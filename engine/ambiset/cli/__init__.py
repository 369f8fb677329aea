"""The command line. Every failure ends in a message and an exit status, never a traceback."""

import atexit
import gc
import io
import sys
from contextlib import suppress

from ambiset.cli.commands import app
from ambiset.cli.output import write_output
from ambiset.errors import SpecError, wrap_exception
from ambiset.result.serialization import to_json
from ambiset.runtime.watchdog import INTERRUPTED_STATUS, fork_supervised_child
from ambiset.workflows.sweep_result import build_error_document


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Without `arguments`, read `sys.argv` and run under the watchdog."""
    is_program = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    atexit.register(gc.freeze)  # collecting every module at exit takes a fifth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        if is_program:
            fork_supervised_child()
        status = app(arguments or ["--help"], prog_name="ambiset", standalone_mode=False)
    except KeyboardInterrupt:
        status = INTERRUPTED_STATUS
    except Exception as error:
        if hasattr(error, "format_message"):  # Typer's usage errors have no public base class
            error = SpecError(error.format_message().rstrip("."), hint="see `ambiset --help`")
        failure = wrap_exception(error)
        with suppress(OSError):
            print(failure, file=sys.stderr)
        if "--json" in arguments:
            with suppress(SpecError):
                write_output(to_json(build_error_document(failure)))
        status = failure.exit_status
    sys.exit(status or 0)
