"""Layers a user's settings over a profile, and names what is wrong with them."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, cast, get_args, get_origin

from pydantic import ValidationError

from lyot_ray.config.defaults import FITTED
from lyot_ray.config.profiles import CLOCK_EPOCHS, PROFILES, Settings
from lyot_ray.config.run_config import Fork, RunConfig
from lyot_ray.config.staging import Clock, Staging
from lyot_ray.errors import InputError, unknown
from lyot_ray.methods.method import Method
from lyot_ray.model.config import BASELINE, GPT2, ONLY_GPT2, ModelConfig
from lyot_ray.settings import CLASS, SOURCE, Config, Variant, dotted, is_ours
from lyot_ray.store.upgrade import has_source
from lyot_ray.tasks.spelling import CoconutSpelling, Spelling
from lyot_ray.tasks.texts import Texts

C = TypeVar("C", bound=Config)
WORDS = {"true": True, "false": False, "none": None, "null": None}


class Typed(str):
    """A value as it was typed after `--set`. Only its setting knows whether it is text."""

    @property
    def literal(self) -> Any:
        """A Python literal, or one of `WORDS`, or else plain text."""
        try:
            return ast.literal_eval(self)
        except (ValueError, SyntaxError):
            return WORDS.get(self.lower(), str(self))

    def read_as(self, annotation: Any) -> Any:
        kinds = {annotation} if get_origin(annotation) is Literal else {*get_args(annotation)}
        words = {word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)}
        is_text = annotation is str or (annotation == str | None and self.literal is not None)
        is_quoted = isinstance(self.literal, str)
        return str(self) if (is_text or self in words) and not is_quoted else self.literal


class Store(Protocol):
    """The place to look up the runs that settings name."""

    def checkpoint(self, name: str) -> str: ...

    def fork(self, given: Settings) -> Settings: ...


def resolve(profile: str, *layers: Settings, store: Store | None = None) -> RunConfig:
    """A profile's config with each layer of settings applied in turn."""
    if profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    tree = _over_profile(profile, layers)
    init = tree.get("init") or {}
    if (
        store
        and isinstance(name := init.get("checkpoint"), str | int | Path)
        and SOURCE not in init
    ):
        init |= {"checkpoint": store.checkpoint(str(name)), "named": str(name)}
    if store and "run" in (tree.get("fork") or {}):
        tree["fork"] = store.fork(tree["fork"])
    if tree["profile"] != profile:
        raise InputError("the profile isn't a setting: choose it with --profile")
    is_scored_only = tree.get("max_epochs") == 0 and init and profile == "pretrained"
    if is_scored_only and not _names_a_method(layers):
        raise InputError(
            "with max_epochs=0, a run scores the weights that it starts from: set curriculum to "
            "the method that should ask them"
        )
    config = validated(RunConfig, tree)
    for key, part in config:
        asked = tree[key].get(SOURCE) if isinstance(tree.get(key), dict) else None
        if asked and has_source(part, asked) is False:
            what = " or ".join(part.files()) or f"the class {type(part).__name__}"
            raise InputError(
                f"{what} has changed since that run: restore it, or leave out {key}.{SOURCE} "
                "to train with it as it is now"
            )
    return config


def recorded_config(settings: Mapping[str, Any]) -> RunConfig:
    """The config of a run's own settings, in which a name means the class that it meant then."""
    tree = dict(settings)
    for field, value in settings.items():
        part = _part_type(RunConfig, field)
        if part and issubclass(part, Variant) and value:
            tree[field] = part.as_recorded(value) or value
    return RunConfig.model_validate(tree)


def unchecked(profile: str, *layers: Settings) -> dict[str, Any]:
    """All settings, with their defaults, before they have to fit together."""
    return _with_defaults(RunConfig, _over_profile(profile, layers))


def readable(profile: str, *layers: Settings) -> dict[str, Any]:
    """All settings, with the values of the defaults that depend on others, if they fit together."""
    tree = unchecked(profile, *layers)
    with suppress(InputError):
        for key, value in dotted(resolve(profile, *layers).settings()):
            if key in FITTED:
                _assign_within(tree, key.split("."), value)
    return tree


def _over_profile(profile: str, layers: Sequence[Settings]) -> dict[str, Any]:
    """The profile gives only what suits the model, the curriculum and the rule that were chosen."""
    own = dict(PROFILES[profile])
    recipe = _recipe(own, layers) if profile == "pretrained" else {}
    tree = layered(RunConfig, {"profile": profile}, own, recipe, *layers)
    model, fitting = tree.get("model") or {}, dict[str, Any]()
    if model.get("pretrained") and "model.pretrained" not in dict(dotted(own)):
        own = {key: value for key, value in own.items() if not key.startswith(("model", "warmup"))}
    elif model.get("architecture", GPT2) != GPT2:
        fitting = {f"model.{name}": None for name in ONLY_GPT2}
    if model.get("pretrained") and tree.get("max_epochs") == 0 and not tree.get("init"):
        # It is asked as it comes, so it has no thoughts, and knows nothing of the task's form.
        fitting = {f"model.{key}": value for key, value in BASELINE.items()}
        if not _names_a_method(layers):
            own, recipe = own | {"curriculum": "text"}, {}
    tree = layered(RunConfig, {"profile": profile}, own, fitting, recipe, *layers)
    staging = tree.get("staging")
    if staging and profile in CLOCK_EPOCHS and _class_of(Staging, staging) is Clock:
        staging.setdefault("epochs_per_stage", CLOCK_EPOCHS[profile])
    return tree


def _names_a_method(layers: Sequence[Settings]) -> bool:
    return any(_only(layer, "curriculum") for layer in layers)


def _only(layer: Settings, field: str) -> Settings:
    return {key: value for key, value in layer.items() if str(key).partition(".")[0] == field}


def _recipe(profile: Settings, layers: Sequence[Settings]) -> Settings:
    """The chosen method's settings. They lie under the user's, which may change their options."""
    choosing = (_only(layer, "curriculum") for layer in (profile, *layers))
    chosen = layered(RunConfig, {}, *choosing).get("curriculum")
    return cast(type[Method], _class_of(Method, chosen)).recipe if chosen else {}


def _class_of(job: type[Variant], tree: Mapping[str, Any]) -> type[Variant]:
    return tree.get(CLASS) or job.class_named(tree["name"], tree.get(SOURCE))


def _with_defaults(owner: type[Config], tree: dict[str, Any]) -> dict[str, Any]:
    if issubclass(owner, Variant):
        owner = _class_of(owner, tree)
    filled = {key: value for key, value in tree.items() if key != CLASS}
    for name, field in owner.model_fields.items():
        if name not in filled and not field.is_required():
            default = field.get_default(call_default_factory=True)
            filled[name] = default.settings() if isinstance(default, Config) else default
        elif isinstance(filled.get(name), dict) and (part := _part_type(owner, name)):
            filled[name] = _with_defaults(part, filled[name])
    return filled


def layered(owner: type[Config], tree: dict[str, Any], *layers: Settings) -> dict[str, Any]:
    """The tree of a config's settings, changed by each layer in turn."""
    for layer in layers:
        for key in sorted(layer, key=_precedence):
            _assign(tree, owner, str(key).split("."), layer[key], key)
    return tree


def _precedence(key: str) -> tuple[int, bool, bool]:
    """Whole values go before their parts, and what chooses a class goes before its options."""
    *owners, field = str(key).split(".")
    return len(owners), field != "name", field != SOURCE


def validated(kind: type[C], tree: dict[str, Any]) -> C:
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def explain(error: ValidationError) -> str:
    """The first problem in a line, without pydantic's framing."""
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
        return f"{key}: {message}" if key else message
    if problem["type"] == "missing":
        return f"{key} must be set"
    return f"{key}={problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"


def _assign(
    tree: dict[str, Any], owner: type[Config], path: list[str], value: Any, key: str
) -> None:
    field, *rest = path
    if path == [SOURCE] and owner is not RunConfig:  # as in a command that repeats a run
        tree[SOURCE] = value.read_as(str) if isinstance(value, Typed) else str(value)
        if is_ours(owner):  # the hash may be that of a user's class with a default's name
            tree.pop(CLASS, None)
        return
    if field not in owner.model_fields:
        prefix = key[: len(key) - len(".".join(path))]
        raise unknown("key", key, (prefix + known for known in _keys(owner)))
    part = _part_type(owner, field)
    if part is Fork and isinstance(value, str) and not rest and value.lower() not in WORDS:
        tree[field] = {"run": value.read_as(str) if isinstance(value, Typed) else value}
        return
    if owner is ModelConfig and field == "options" and rest:
        return _assign_within(tree, path, value.literal if isinstance(value, Typed) else value)
    if issubclass(owner, Texts) and field == "benchmarks" and rest:
        file = value.read_as(str | None) if isinstance(value, Typed) else value
        return _assign_within(tree, [field, ".".join(rest)], file)
    if isinstance(value, Typed) and rest in ([], ["name"]):
        value = value.read_as(str if rest else owner.model_fields[field].annotation)
    if value is None and not rest and part and "none" in getattr(part, "choices", ()):
        value = "none"  # --set reads that word as None
    if part is None or (value is None and not rest):
        if rest:
            raise InputError(f"unknown key {key!r}: {field!r} has no parts")
        tree[field] = value
        return

    if not isinstance(tree.get(field), dict):
        default = owner.model_fields[field].default
        tree[field] = _given(default) if default is not None else {}
    if rest == ["name"] and issubclass(part, Variant):
        _switch(tree, field, part, value)
    elif rest:
        if part is Spelling:  # where none is Coconut's
            tree[field].setdefault("name", CoconutSpelling.name)
        if issubclass(part, Variant) and "name" not in tree[field]:
            raise InputError(f"{key} needs {field} to be one of: {', '.join(part.choices)}")
        chosen = _class_of(part, tree[field]) if issubclass(part, Variant) else part
        _assign(tree[field], chosen, rest, value, key)
    elif isinstance(value, Variant) and isinstance(value, part):
        tree[field] = _given(value)
    elif isinstance(value, str) and issubclass(part, Variant):
        _switch(tree, field, part, value)
    elif isinstance(value, Mapping | part):
        options = _given(value) if isinstance(value, Config) else value
        for option in sorted(options, key=_precedence):
            _assign(
                tree, owner, [field, *str(option).split(".")], options[option], f"{key}.{option}"
            )
    else:
        wanted = "a name" if issubclass(part, Variant) else f"settings, such as {key}.KEY=VALUE"
        raise InputError(f"{key}={value!r}: expected {wanted}")


def _assign_within(plain: dict[str, Any], path: list[str], value: Any) -> None:
    """Each dict on the way is copied, as it may be the user's own."""
    name, *rest = path
    if rest:
        plain[name] = dict(plain[name]) if isinstance(plain.get(name), Mapping) else {}
        _assign_within(plain[name], rest, value)
    else:
        plain[name] = value


def _switch(tree: dict[str, Any], field: str, job: type[Variant], name: Any) -> None:
    """Choose a variant by name. It keeps the options that it shares with the one it replaces."""
    if not isinstance(name, str) or name not in job.choices:
        raise unknown(field, str(name), job.choices)
    chosen = job.choices[name]
    replaced = _class_of(job, tree[field]) if "name" in tree[field] else chosen
    if tree[field].get("name") != name or is_ours(replaced) != is_ours(chosen):
        shared = tree[field].keys() & chosen.model_fields.keys() & replaced.model_fields.keys()
        if job is Spelling:  # whose name stands for nothing but its options
            shared = set()
        kept = (key for key in shared if _words(chosen, key) == _words(replaced, key))
        tree[field] = {"name": name, **{key: tree[field][key] for key in kept}}


def _words(kind: type[Config], option: str) -> tuple[str, ...]:
    """The words that an option chooses among. With other words, it means something else."""
    annotation = kind.model_fields[option].annotation
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _given(config: Config) -> dict[str, Any]:
    """The options that were passed to a config, leaving the rest to the profile or the class."""
    given = {k: v for k, v in config.settings().items() if k in {"name", *config.model_fields_set}}
    return given | ({CLASS: type(config)} if isinstance(config, Variant) else {})


def _part_type(owner: type[Config], field: str) -> type[Config] | None:
    annotation = owner.model_fields[field].annotation
    for option in getattr(annotation, "__args__", (annotation,)):
        if isinstance(option, type) and issubclass(option, Config):
            return option
    return None


def _keys(owner: type[Config]) -> list[str]:
    """A config's keys, and those of its parts, for suggestions."""
    keys = list(owner.model_fields)
    for field in owner.model_fields:
        if part := _part_type(owner, field):
            keys += [f"{field}.{key}" for key in _keys(part)]
    return keys
