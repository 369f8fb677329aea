"""Loss options that default to `auto`, which `Loss.resolve` replaces by a number."""

from typing import Literal

from ambiset import SpecError


def require_resolved(value: Literal["auto"] | float, option: str) -> float:
    if value == "auto":
        raise SpecError(
            "`auto` needs data", f"loss.{option}", hint="give a number, or call `resolve(sample)`"
        )
    return value
