"""The API reference, from the docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

_SHORT = {"hdcaps_tf": "hd", "lecaps_tf": "le"}
_SECTION = re.compile(r"^(Args|Attributes|Returns|Call arguments):\n((?:(?: {4}.*)?\n)+)", re.MULTILINE)


def reference(*modules: str) -> str:
    """A section for each module, with what it exports or, without `__all__`, defines."""
    return "\n\n".join(part for module in modules for part in _module(module))


def _module(name: str) -> Iterator[str]:
    module, (package, dot, rest) = resolve_name(name), name.partition(".")
    yield f"## `{_SHORT[package]}{dot}{rest}`"
    own = (key for key, value in vars(module).items() if getattr(value, "__module__", None) == name)
    for key in getattr(module, "__all__", None) or [key for key in own if not key.startswith("_")]:
        value = getattr(module, key)
        if inspect.isclass(value) or inspect.isfunction(value):
            yield f"### `{key}`"
            yield f"`{key}{_signature(value)}`"
            yield _prose(value)
            if inspect.isclass(value) and (members := "\n".join(_members(value))):
                yield f"*Members:*\n\n{members}"


def _members(cls: type) -> Iterator[str]:
    """Only what the class itself documents: Keras documents what it overrides."""
    for name, member in vars(cls).items():
        function = getattr(member, "__func__", member)
        if name.startswith("_") or not function.__doc__:
            continue
        if isinstance(member, property | cached_property):
            yield f"- `.{name}`: {' '.join(function.__doc__.split())}"
        elif inspect.isfunction(function):
            yield f"- `.{name}{_signature(function)}`: {textwrap.indent(_prose(function), '  ').lstrip()}"


def _signature(value: Any) -> str:
    if inspect.isclass(value) and not (is_dataclass(value) or issubclass(value, tuple)):
        value = next(vars(base)["__init__"] for base in value.__mro__ if "__init__" in vars(base))
        if getattr(value, "__module__", "").partition(".")[0] not in _SHORT:
            return "(...)"
    found = inspect.signature(value).parameters
    bare = [
        each.replace(annotation=each.empty) for name, each in found.items() if name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare))


def _prose(value: Any) -> str:
    def section(match: re.Match[str]) -> str:
        entries = (" ".join(entry.split()) for entry in re.split(r"\n(?= {4}\S)", match[2].strip("\n")))
        if match[1] == "Returns":
            return f"*Returns:* {' '.join(entries)}\n\n"
        items = (re.sub(r"^([*\w]+):", r"- `\1`:", entry) for entry in entries)
        return f"*{match[1]}:*\n\n" + "\n".join(items) + "\n\n"

    return _SECTION.sub(section, inspect.cleandoc(value.__doc__ or "") + "\n").strip()
