"""The strict base of all configs, and of the variants that a config chooses by name."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lyot_ray.errors import InputError, unknown
from lyot_ray.fingerprint import class_fingerprint

SOURCE = "source"
"""The key under which settings show the hash of a user's code or files. It is worked out anew."""

CLASS = "class"
"""The key under which settings hold a variant's very class, as another may have the same name."""


def is_variable(value: Any) -> bool:
    """Whether it is one of Ray Tune's grids or samplers, or a list that holds one."""
    if isinstance(value, Mapping):
        return "grid_search" in value
    if isinstance(value, list | tuple):
        return any(is_variable(item) for item in value)
    # A space that uses a sampler has imported Tune. One that doesn't shouldn't wait for it.
    sample = sys.modules.get("ray.tune.search.sample")
    return sample is not None and isinstance(value, sample.Domain)


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key, with a variant's name before its options."""
    for key in sorted(settings, key=lambda key: key != "name"):
        if isinstance(value := settings[key], Mapping) and value and not is_variable(value):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def native(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, at any depth."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map(native, value))
    return {key: native(item) for key, item in value.items()} if type(value) is dict else value


def without_places(value: Any) -> Any:
    """The value as others may read it: a file goes by its name alone, at any depth."""
    if isinstance(value, dict):
        return {key: without_places(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_places, value))
    is_a_place = isinstance(value, str) and value.startswith(("/", "~/", "s3://"))
    return os.path.basename(value) if is_a_place else value


class Config(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    paths: ClassVar[tuple[str, ...]] = ()
    """The options that name files, which a cluster's workers get copies of."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key != SOURCE and key not in cls.model_fields:
                raise unknown("key", str(key), cls.model_fields)
            if is_variable(values[key]):
                raise InputError(cls._how_to_vary(values))
        # A default isn't validated, so `gamma: float = 2` must not come back from a store as 2.0.
        was_stored = SOURCE in values
        return {
            key: native(value)
            for key, value in values.items()
            if key != SOURCE and not (was_stored and cls._is_default(key, value))
        }

    @classmethod
    def _how_to_vary(cls, values: dict[str, Any]) -> str:
        def text(value: Any) -> str:
            if isinstance(value, Mapping) and is_variable(value):
                return f"tune.grid_search({value['grid_search']!r})"
            return "<the sampler>" if is_variable(value) else repr(value)

        options = ({"name": cls.name} if hasattr(cls, "name") else {}) | values
        as_dict = ", ".join(f"{key!r}: {text(value)}" for key, value in options.items())
        return f"an object can't hold a grid or a sampler; in its place, write {{{as_dict}}}"

    @classmethod
    def _is_default(cls, option: str, value: Any) -> bool:
        default = _plain(cls.model_fields[option].default)
        return json.dumps(value, default=repr) == json.dumps(default, default=repr)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation in (int, float):
            raise ValueError("expected a number")
        return value

    def parts(self) -> list["Config"]:
        """This config, and all those within it."""
        values = (item for _, v in self for item in (v if isinstance(v, tuple) else [v]))
        inner = (value for value in values if isinstance(value, Config))
        return [self, *(part for each in inner for part in each.parts())]

    def own_parts(self) -> list["Config"]:
        """The parts whose class is the user's."""
        return [part for part in self.parts() if not is_ours(type(part))]

    def files(self) -> list[str]:
        named = (getattr(part, option) for part in self.parts() for option in part.paths)
        listed = (each.values() if isinstance(each, dict) else [each] for each in named)
        return [path for paths in listed for path in paths if path and os.path.isfile(path)]

    def source(self) -> str | None:
        """A hash of the user's code or files behind this config, if there are any."""
        return None if is_ours(type(self)) else self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        """Each instance is hashed once, as a notebook may redefine a helper before the next."""
        return _source_of(type(self))

    def settings(self) -> dict[str, Any]:
        """Plain data from which `model_validate` rebuilds this config."""
        source = self.source()
        return {key: _plain(value) for key, value in self} | ({SOURCE: source} if source else {})


def is_ours(kind: Any) -> bool:
    """Whether a class or a function is lyot-ray's own."""
    return bool(kind.__module__.partition(".")[0] == __package__)


def _source_of(kind: type) -> str:
    return f"class:{class_fingerprint(kind).digest}"


def _plain(value: Any) -> Any:
    if isinstance(value, Config):
        return value.settings()
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


class Variant(Config):
    """One way to do a job, such as a loss or a staging rule.

    A direct subclass names the job. Its subclasses set `name`, and a config can then hold one as
    an instance, as that name, or as `{"name": ..., **options}`.
    """

    name: ClassVar[str]
    choices: ClassVar[dict[str, type["Variant"]]]
    """The newest class of each name, where a user's takes precedence over a built-in."""
    replaced_classes: ClassVar[list[type["Variant"]]]
    """The classes whose name another took, as when a function makes one for each argument."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if Variant in cls.__bases__:
            cls.choices, cls.replaced_classes = {}, []
        elif "name" in cls.model_fields:
            raise InputError(f'in {cls.__name__}, write `name = "..."` with no annotation')
        elif "name" in vars(cls):
            register(cls)

    @model_validator(mode="after")
    def _has_its_own_name(self) -> Self:
        if "name" not in vars(type(self)):
            raise ValueError('its class needs a `name = "..."` of its own')
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _choose_by_name(cls, value: Any, build: ModelWrapValidatorHandler[Self]) -> Any:
        if Variant not in cls.__bases__ or not isinstance(value, str | dict):
            return build(value)
        options: dict[str, Any] = {"name": value} if isinstance(value, str) else dict(value)
        name = str(options.pop("name", ""))
        if name not in cls.choices:
            raise unknown(cls.__name__.lower(), name, cls.choices)
        kind = options.pop(CLASS, None) or cls.class_named(name, options.get(SOURCE))
        return kind.model_validate(options)

    @classmethod
    def class_named(cls, name: str, source: str | None) -> type["Variant"]:
        """The class of that name which made stored settings, or else the newest."""
        own = [kind for kind in cls._namesakes(name) if source and not is_ours(kind)]
        made_them = (kind for kind in own if own[1:] and str(source).endswith(_source_of(kind)))
        return next(made_them, cls.choices[name])

    @classmethod
    def as_recorded(cls, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        """A run's own settings with the class that made them, or None if that isn't loaded."""
        name, is_users = str(settings.get("name")), names_a_users_class(settings)
        kinds = [kind for kind in cls._namesakes(name) if is_ours(kind) != is_users]
        if not kinds:
            return None
        return {
            **settings,
            CLASS: cls.class_named(name, settings[SOURCE]) if is_users else kinds[0],
        }

    @classmethod
    def _namesakes(cls, name: str) -> list[type["Variant"]]:
        """The newest first."""
        kinds = [*cls.choices.values(), *reversed(cls.replaced_classes)]
        return [kind for kind in kinds if kind.name == name]

    def settings(self) -> dict[str, Any]:
        return {"name": self.name, **super().settings()}


def names_a_users_class(settings: Any) -> bool:
    return isinstance(settings, Mapping) and "class:" in settings.get(SOURCE, "")


def register(kind: type[Variant]) -> None:
    """Make it the class that its name chooses. A new built-in takes no name from a user."""
    taken = kind.choices.get(kind.name)
    if taken is not None and is_ours(kind):
        kind, taken = taken, kind
    kind.replaced_classes.extend(filter(None, [taken]))
    kind.choices[kind.name] = kind
