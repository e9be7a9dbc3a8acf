"""The method that runs, given the one that the setting `curriculum` names and the model."""

from functools import cache
from typing import Any, cast

from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.looped import Looped
from lyot_ray.methods.method import Method


def method_for(named: Method, on_text: bool, looped: bool) -> Method:
    """The named method keeps its options and whatever its class overrides."""
    own = type(named)
    if on_text and (form := named.text_form()):
        bases = (form,) if issubclass(form, own) else (own, form)
        return _as_instance_of(_combined(own, *bases), named)
    if looped and isinstance(named, Curriculum):
        return _as_instance_of(_combined(own, Looped, own), named)
    return named


@cache
def _combined(named: type[Method], *bases: type) -> type:
    """A class of those bases that goes by the names of `named`, but that no setting can choose."""
    metaclass: Any = type(Method)
    combined: Any = metaclass(named.__name__, bases, {"__module__": __name__})
    combined.name = named.name
    return cast(type, combined)


def _as_instance_of(kind: type, method: Method) -> Method:
    copy = method.model_copy()
    object.__setattr__(copy, "__class__", kind)
    return copy
