"""Standard output, which may be full or closed."""

import os
import sys

from ambiset.errors import SpecError


def write_output(text: str) -> None:
    """Write and flush `text`. A reader that closed the pipe, such as `head`, is not an error."""
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Discard the buffer, which the interpreter would fail to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise SpecError(
                f"cannot write to standard output: {error.strerror}",
                hint="redirect it elsewhere, or use `--out`",
            ) from None
