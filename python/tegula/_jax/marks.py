"""Which arguments of a function are static or donated, by the rules of `jax.jit`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from tegula._errors import InputError
from tegula._program import Argument


@dataclass(frozen=True)
class Marks:
    """A number marks an argument that a call gives by position, and a name one that it names."""

    static: frozenset[Argument] = frozenset()
    donated: frozenset[Argument] = frozenset()

    def __or__(self, other: "Marks") -> "Marks":
        return Marks(self.static | other.static, self.donated | other.donated)


def marks_of(function: Any) -> Marks:
    """What `tegula.jit` or `jax.jit` was told, if one of them made this function."""
    own: Marks = getattr(function, "_tegula_marks", Marks())
    if (info := getattr(function, "_jit_info", None)) is None:
        return own
    return own | Marks(
        frozenset([*info.static_argnums, *info.static_argnames]),
        frozenset([*info.donate_argnums, *info.donate_argnames]),
    )


def with_marks(function: Callable[..., Any], marks: Marks) -> Callable[..., Any]:
    vars(function)["_tegula_marks"] = marks
    return function


def resolve(function: Callable[..., Any], **keywords: Any) -> Marks:
    """The function's own marks, and those of these keywords of `jax.jit`, which checks them."""
    if all(value is None for value in keywords.values()):
        return marks_of(function)

    @functools.wraps(function, updated=())
    def alike(*args: Any, **kwargs: Any) -> None:
        """It has the signature, and none of the marks."""

    try:
        return marks_of(function) | marks_of(jax.jit(alike, **keywords))
    except (TypeError, ValueError) as error:
        raise InputError(f"jit: {error}") from None


def places_in(
    marked: Iterable[Argument], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> set[Argument]:
    """The positions and keywords of one call that are marked."""
    return {
        mark % len(args) if isinstance(mark, int) else mark
        for mark in marked
        if (-len(args) <= mark < len(args) if isinstance(mark, int) else mark in kwargs)
    }
