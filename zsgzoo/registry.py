"""Finding plug-ins by name. A class registers itself by having a `name` of its own."""

import importlib
import importlib.util
import re
import sys
from hashlib import sha256
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self

from zsgzoo.errors import UsageError, unknown
from zsgzoo.options import Configurable

ENTRY_POINT_GROUP = "zsgzoo.plugins"

# Components share the namespace of config keys, since their options sit under their names.
RESERVED = frozenset(
    "env learner method seed seeds steps episodes out device compile threads jobs plugins launcher "  # noqa: SIM905
    "net eval wandb slurm ray report none arms arm baseline per_env when init_from checkpoint_seconds changed_code "
    "runs_per_gpu dry_run precision stack".split()
)

_namespaces: dict[str, dict[str, type["Plugin"]]] = {}
_sources: dict[str, tuple[object, bytes]] = {}
_named: dict[str, ModuleType] = {}
FILE_MODULE_PREFIX = "zsgzoo_plugin_"


def canonical(name: str) -> str:
    """`My-Method` means `my_method`."""
    return name.strip().lower().replace("-", "_")


class Plugin(Configurable):
    """Something that users name in a config: an environment, learner, method, encoder or augmentation."""

    kind: ClassVar[str]
    namespace: ClassVar[str] = "keys"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name", "")
        if cls.name:
            _register(cls)

    @classmethod
    def registered(cls) -> dict[str, type[Self]]:
        """Every named subclass, built in or not."""
        load_installed()
        everything = sorted(_namespaces.get(cls.namespace, {}).items())
        return {name: plugin for name, plugin in everything if issubclass(plugin, cls)}

    @classmethod
    def named(cls, name: str) -> type[Self]:
        known = cls.registered()
        if canonical(name) not in known:
            raise unknown(cls.kind, name, known)
        return known[canonical(name)]


def _register(cls: type[Plugin]) -> None:
    if not cls.__module__.startswith("zsgzoo."):
        load_installed()  # so that a clash is blamed on the newcomer
    if not re.fullmatch(r"[a-z][a-z0-9_]*", cls.name):
        raise UsageError(f"{cls.__name__} is named '{cls.name}': use lower case, digits and underscores.")
    if cls.namespace == Plugin.namespace and cls.name in RESERVED:
        raise UsageError(f"{cls.__name__} is named '{cls.name}', which is a config key: rename it.")
    names = _namespaces.setdefault(cls.namespace, {})
    holder = names.get(cls.name, cls)
    # Running a notebook cell again defines the same class anew, which is no clash.
    if (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
        raise UsageError(
            f"{cls.__name__} is named '{cls.name}', which the {holder.kind} {holder.__name__} "
            "already is: give it a name of its own."
        )
    names[cls.name] = cls
    if cls.__module__ in sys.modules:
        module_source(sys.modules[cls.__module__])  # now, before the file can be edited


def module_source(module: ModuleType) -> bytes:
    """A module's source as it was when first asked for since it was loaded. Empty if it has no Python file."""
    spec, file = getattr(module, "__spec__", None), Path(getattr(module, "__file__", None) or "")
    if module.__name__ not in _sources or _sources[module.__name__][0] is not spec:
        _sources[module.__name__] = spec, file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return _sources[module.__name__][1]


def module_label(module: ModuleType) -> str:
    """What the user calls it: a plug-in file's name, or the name that it is imported by."""
    return Path(module.__file__ or "").name if module.__name__.startswith(FILE_MODULE_PREFIX) else module.__name__


def defined_interactively() -> list[type[Plugin]]:
    """The plug-ins of a script or notebook, which another process cannot import."""
    return defined_by("__main__")


def defined_in(file: str | Path) -> list[type[Plugin]]:
    """The plug-ins of a file that has been loaded."""
    return defined_by(plugin_module(str(file)).__name__)


def defined_by(module: str) -> list[type[Plugin]]:
    return [cls for names in _namespaces.values() for cls in names.values() if cls.__module__ == module]


def adopt(classes: list[type[Plugin]]) -> None:
    """Register classes that were unpickled, and so had no name yet when they were made."""
    for cls in classes:
        _register(cls)


def installed_modules() -> set[str]:
    """The modules that installed packages offer as plug-ins."""
    return {entry.module for entry in entry_points(group=ENTRY_POINT_GROUP)}


_loading_installed = False


def load_installed() -> None:
    global _loading_installed
    if not _loading_installed:
        _loading_installed = True
        for module in ("zsgzoo.envs", "zsgzoo.learners", *sorted(installed_modules())):
            importlib.import_module(module)


def load_plugin(source: str, file: tuple[str, bytes] | None = None) -> None:
    """Import a file or module that the user named in `plugins=`. A worker is sent the `file`'s path and content."""
    try:
        if source.endswith(".py"):
            path = Path(file[0]) if file else Path(source).expanduser().resolve()
            _named[source] = _load_file(path, file[1] if file else path.read_bytes())
        else:
            _named[source] = importlib.import_module(source)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot load the plug-in {source}: {type(error).__name__}: {error}") from error


def plugin_module(source: str) -> ModuleType:
    """The module of a plug-in that has been loaded."""
    return _named[source]


def _load_file(path: Path, source: bytes) -> ModuleType:
    name = f"{FILE_MODULE_PREFIX}{path.stem}_{sha256(bytes(path)).hexdigest()[:8]}"
    if name in sys.modules and module_source(sys.modules[name]) == source:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _sources[name] = spec, source
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module
