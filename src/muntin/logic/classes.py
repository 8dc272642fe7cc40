"""A user's keyed class as it is written: the mistakes that it shows, and what identifies it."""

import inspect
from typing import Any

import msgspec
from msgspec import Struct, msgpack

from muntin.errors import DeclarationError
from muntin.features.functions import fingerprint, plain

_MUTABLE = (list, set, dict)
_NEVER_RUN = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def check_class(logic: type[Struct]) -> None:
    try:
        msgpack.decode(msgpack.encode(logic()), type=logic)
        _defaults(logic)
    except (TypeError, NameError, msgspec.ValidationError) as error:
        raise DeclarationError(
            f"each field of {logic.__name__} needs a plain type and a default of that type: {error}"
        ) from None
    for name, member in _members(logic):
        if name in ("on_event", "on_timer") and any(kind(member) for kind in _NEVER_RUN):
            raise DeclarationError(
                f"{logic.__name__}.{name} must be a plain method, with no async or yield; it calls context.emit()"
            )
        if isinstance(member, _MUTABLE) and not name.isupper():
            raise DeclarationError(
                f"{logic.__name__}.{name} would be shared by all keys and never saved: "
                "make it a field by annotating its type, or name it in capitals if it is a constant"
            )


def meaning_of(logic: type[Struct], version: int) -> list[Any]:
    """Changes with its fields, their defaults, its constants and its methods."""
    members = _members(logic)
    methods = (each.fget if isinstance(each, property) else each for _, each in members)
    constants = plain(members, (tuple, frozenset, *_MUTABLE))
    return [_defaults(logic), constants, fingerprint(*filter(inspect.isroutine, methods), version=version)]


def _defaults(logic: type[Struct]) -> Any:
    return msgspec.to_builtins(logic(), order="deterministic")


def _members(logic: type[Struct]) -> list[tuple[str, Any]]:
    """Its constants and methods, with those of its bases, which `super()` can reach even if they are overridden."""
    bases = [base for base in logic.__mro__ if not base.__module__.startswith(("muntin.", "msgspec", "builtins"))]
    members = ((name, getattr(base, name, None)) for base in bases for name in sorted(vars(base)))
    return [
        (name, member)
        for name, member in members
        if name not in logic.__struct_fields__ and (inspect.isfunction(member) or not name.startswith("__"))
    ]
