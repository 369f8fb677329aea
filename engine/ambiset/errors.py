"""The error classes, one for each exit status, and helpers that format their messages."""

import copy
import logging
from collections.abc import Iterable
from difflib import get_close_matches
from traceback import walk_tb
from typing import Any, ClassVar, Self


class AmbisetError(Exception):
    """A failure that the user can fix. Its message is `location: cause; hint`.

    `location` is a file, line, row or column, `cause` states what is wrong, and `hint` is the
    remedy. To change one field, use `copy.replace(error, hint=...)`.
    """

    kind: ClassVar[str]
    exit_status: ClassVar[int]
    errors: tuple[AmbisetError, ...] = ()
    """The individual errors, if this one is the result of `combine_errors`."""

    def __init__(
        self, cause: object = "", *, location: str | None = None, hint: str | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.location, self.hint = str(cause), location, hint

    def __str__(self) -> str:
        message = ": ".join(filter(None, self._get_message_parts()))
        return f"{message}; {self.hint}" if self.hint else message

    def __replace__(self, **fields: Any) -> Self:
        error = copy.copy(self)
        vars(error).update(fields)
        return error

    def with_outer_location(self, location: str) -> Self:
        """Return a copy whose location starts with `location`, such as a spec or a split."""
        return self.__replace__(location=": ".join(filter(None, (location, self.location))))

    def _get_message_parts(self) -> tuple[str | None, ...]:
        return self.location, self.cause

    def to_dict(self) -> dict[str, str]:
        fields = {"location": self.location, "cause": self.cause, "hint": self.hint}
        return {"kind": self.kind, "message": str(self)} | {k: v for k, v in fields.items() if v}


class SpecError(AmbisetError):
    """An invalid spec. Given `key`, a dotted path, the engine sets `location` to that key's."""

    kind = "spec"
    exit_status = 2

    def __init__(
        self,
        message: str,
        key: str | None = None,
        *,
        location: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, location=location, hint=hint)
        self.key = key

    def _get_message_parts(self) -> tuple[str | None, ...]:
        return self.location, self.key, self.cause

    def to_dict(self) -> dict[str, str]:
        return super().to_dict() | ({"key": self.key} if self.key else {})


class DataError(AmbisetError):
    """Data that cannot be read, or that does not suit the task."""

    kind = "data"
    exit_status = 3


class SolveError(AmbisetError):
    """No solution: infeasible, unbounded, too large or out of time."""

    kind = "solve"
    exit_status = 4


class UnboundedError(SolveError):
    """The problem has no finite optimum, as with separable classes and no radius."""


class TimeLimitError(SolveError):
    """The run passed `solver.time_limit`. Code that tolerates failed solves lets this through."""


def combine_errors(errors: Iterable[AmbisetError]) -> AmbisetError:
    """Return one error with a line for each distinct message, of the highest `exit_status`."""
    distinct = {str(part): part for error in errors for part in error.errors or (error,)}
    most_severe = max(distinct.values(), key=lambda error: error.exit_status)
    if len(distinct) == 1:
        return most_severe
    combined = type(most_severe)("\n".join(distinct))
    combined.errors = tuple(distinct.values())
    return combined


def wrap_exception(error: Exception) -> AmbisetError:
    """Convert any exception to an AmbisetError, which has a message and an exit status."""
    if isinstance(error, AmbisetError):
        return error
    if isinstance(error, MemoryError):
        return SolveError("ran out of memory", hint="use fewer rows or columns")
    logging.getLogger("ambiset").debug("traceback:", exc_info=error)
    modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)]
    origin = f" in {modules[-1]}" if modules else ""
    return SolveError(
        f"unexpected {type(error).__name__}{origin}: {error}. This is a bug in ambiset or a plugin",
        hint="`--verbose` prints the traceback",
    )


def format_names(items: Iterable[object], max_count: int = 12) -> str:
    """Quote and join the first `max_count` items, and count the rest."""
    names = [f"'{item}'" for item in items]
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def suggest_match(word: str, choices: Iterable[str]) -> str:
    """Return a hint that names the closest of `choices` to `word`, or else lists them."""
    choices = list(choices)
    if near := get_close_matches(word, choices, n=1):
        return f"did you mean '{near[0]}'?"
    return (
        f"choose from {format_names(choices, 20)}" if choices else "there are none to choose from"
    )
