"""torch's private names, which any release may drop. Each use of one has a fallback."""

from pkgutil import resolve_name
from typing import Any


def private(name: str, fallback: Any = None) -> Any:
    """`name` is a module, a colon and an attribute."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return fallback
