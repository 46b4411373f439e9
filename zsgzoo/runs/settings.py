"""Reading what the user asked for, from a file or preset, the command line or keyword arguments."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from zsgzoo.errors import UsageError, unknown
from zsgzoo.registry import canonical

LARGEST_FILE = 1_000_000
# The keys and sections that only a study has.
STUDY_KEYS = {"seeds", "baseline", "jobs", "launcher", "runs_per_gpu", "changed_code", "dry_run"}
STUDY_KEYS |= {"report", "slurm", "ray"}
_STUDY_WIDE = {*STUDY_KEYS, "seed", "out", "plugins", "arm"}
_NEVER_NULL = {"env", "learner", "device", "arm"}
_TEXT_KEYS = {*_NEVER_NULL, "method", "init_from"}


class Axis(tuple[Any, ...]):
    """Several values of one key, of which a study runs each."""


@dataclass(frozen=True)
class Settings:
    """Dotted keys and their values."""

    values: dict[str, Any] = field(default_factory=dict)
    from_file: frozenset[str] = frozenset()
    """The keys whose values a file gave. They are not trusted to run code."""
    wanted_plugins: tuple[str, ...] = ()
    """The plug-ins that the file names. They load only if the user names them too."""

    def overridden(self, changes: Mapping[str, Any]) -> "Settings":
        changes = dict(dotted(changes))
        return Settings(self.values | changes, self.from_file - changes.keys(), self.wanted_plugins)

    def without(self, *keys: str) -> "Settings":
        """These settings less some keys, or whole sections."""
        gone = set(keys)
        values = {key: value for key, value in self.values.items() if not gone & {key, key.partition(".")[0]}}
        return Settings(values, self.from_file, self.wanted_plugins)

    def section(self, name: str) -> dict[str, Any]:
        """The options under `name`."""
        prefix = f"{name}."
        return {key.removeprefix(prefix): value for key, value in self.values.items() if key.startswith(prefix)}

    def group(self, name: str) -> dict[str, "Settings"]:
        """For each entry of the mapping `name`, these settings with the entry's keys in place of the mapping.

        An entry's keys beat the rest of its file, and keys that the user gave beat both.
        """
        prefix, entries = f"{name}.", {}
        common = self.without(*(key for key in self.values if key.startswith(prefix)))
        for key, entry in self.values.items():
            if not key.startswith(prefix):
                continue
            if not isinstance(entry, Mapping | None):
                raise UsageError(f"{key} must hold keys with values, such as {{ppo.lr: 0.001}}.")
            own = dict(dotted(entry or {}))
            for shared in {key.partition(".")[0] for key in own} & _STUDY_WIDE:
                raise UsageError(f"{key} sets {shared}, which holds for a whole study: move it to the top level.")
            if key in self.from_file:
                typed = {k: value for k, value in common.values.items() if k not in self.from_file}
                values, from_file = common.values | own | typed, (self.from_file | own.keys()) - typed.keys()
            else:
                values, from_file = common.values | own, self.from_file - own.keys()
            entries[key.removeprefix(prefix)] = Settings(values, from_file, self.wanted_plugins)
        return entries

    def arms(self) -> dict[str, "Settings"]:
        """The named arms, or those that `arm` picks. Settings with no arms are one arm with no name."""
        wanted, plain = self.values.get("arm"), self.without("arm")
        arms = plain.group("arms")
        if wanted is not None:
            names = [str(name) for name in (wanted if isinstance(wanted, list | tuple) else [wanted])]
            for name in set(names) - arms.keys():
                raise unknown("arm", name, arms)
            return {name: arms[name] for name in names}
        # Methods that the user names take the place of a file's arms, which would otherwise all run them.
        if "method" in self.values.keys() - self.from_file:
            arms = {name: arm for name, arm in arms.items() if f"arms.{name}" not in self.from_file}
        return arms or {"": plain.without(*(key for key in self.values if key.startswith("arms.")))}


def dotted(values: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """`{"ppo": {"lr": 1}}` as `("ppo.lr", 1)`. Deeper mappings are options' values."""
    for key, value in values.items():
        head, dot, rest = str(key).partition(".")
        if isinstance(value, Mapping) and not dot:
            yield from ((f"{canonical(head)}.{option}", item) for option, item in value.items())
        else:
            yield canonical(head) + dot + rest, value


def presets() -> dict[str, Path]:
    found = (Path(str(entry)) for entry in files("zsgzoo.configs").iterdir())
    return {path.stem: path for path in sorted(found) if path.suffix == ".yaml"}


def read_settings(source: str | Path | None) -> Settings:
    """The settings in a YAML file or a named preset."""
    if source is None:
        return Settings()
    path = Path(source)
    if not path.suffix and not path.is_file():
        if canonical(str(source)) not in presets():
            raise unknown("preset", str(source), presets())
        path = presets()[canonical(str(source))]
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is over {LARGEST_FILE:,} bytes, which is too large for a config.")
        content = _parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read the config {path} as UTF-8 text: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold keys with values, such as 'env: maze'.")
    return stored_settings(content, path)


def stored_settings(content: Mapping[Any, Any], path: Path) -> Settings:
    """Settings that were read from `path`, and so are not trusted to run code."""
    values: dict[str, Any] = {}
    for key, value in dotted(content):
        if key in values:
            raise UsageError(f"{path} sets {key} twice: keep one.")
        values[key] = value
    plugins = plugin_list(values.pop("plugins", None))
    return Settings(values, frozenset(values), plugins)


def plugin_list(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = split_commas(value.strip("[]"))
    return tuple(str(item) for item in ([value] if isinstance(value, Path) else value or ()) if item)


def parse_arguments(arguments: Iterable[str]) -> tuple[str | None, dict[str, Any]]:
    """A command line's file or preset, and its `key=value` pairs. A value with commas becomes an `Axis`."""
    source, values = None, dict[str, Any]()
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals and (source is not None or values):
            raise UsageError(f"'{argument}' is not of the form key=value. A file or preset comes first.")
        if key in values:
            raise UsageError(f"{key} is given twice: keep one.")
        if equals:
            values[key] = parse_value(key, text)
        else:
            source = argument
    return source, values


def parse_value(key: str, text: str) -> Any:
    if key in ("out", "plugins", "baseline"):
        return text
    parts = split_commas(text)
    if not all(parts):
        raise UsageError(f"{key}={text} has an empty value.")
    values = [_parse_part(key, part) for part in parts]
    return values[0] if len(values) == 1 else Axis(values)


def _parse_part(key: str, part: str) -> Any:
    if part in ("None", "null") and key not in _NEVER_NULL:  # a W&B sweep writes values as Python does
        return None
    return part if key in _TEXT_KEYS and part[0] != "[" else _parse_yaml(f"value: {part}", f"{key}={part}")["value"]


def split_commas(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[{(") - (character in "]})")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def _parse_yaml(text: str, where: str) -> Any:
    try:
        return OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise UsageError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None
