"""From settings to the complete, checked config of one run."""

import copy
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from zsgzoo.agent import Net
from zsgzoo.envs import Environment
from zsgzoo.errors import UsageError, unknown
from zsgzoo.evaluation import Eval
from zsgzoo.learners import Learner
from zsgzoo.method import Method
from zsgzoo.options import Configurable, option
from zsgzoo.registry import Plugin, canonical, installed_modules, load_plugin
from zsgzoo.runs.settings import STUDY_KEYS, Axis, Settings, dotted, parse_value, plugin_list
from zsgzoo.runs.tracking import Wandb

T = TypeVar("T", bound=Configurable)

SECTIONS: dict[str, type[Configurable]] = {"net": Net, "eval": Eval, "wandb": Wandb}
CHOICES = ("env", "learner", "method")
DEFAULT_LEARNER = "ppo"
# Keys that say how a run is carried out, and not what it is.
PLAN_KEYS = ("device", "threads", "compile", "precision", "stack")
EXECUTION_KEYS = (*PLAN_KEYS, "checkpoint_seconds", "plugins", "wandb", "eval.videos", "eval.embeddings")


def _absolute(path: Any) -> Any:
    return str(Path(path).expanduser().absolute()) if isinstance(path, str | Path) else path


class General(Configurable):
    """The top-level keys that hold plain values."""

    seed: int = option(0, "Seed of all the run's randomness", ge=0, lt=2**62)
    steps: int = option(500_000, "Environment steps, repeats included, rounded up to whole rollouts", ge=1, le=10**13)
    episodes: PositiveInt | None = option(None, "Ends training once this many are learnt from, if steps last", le=10**9)
    device: str = option("auto", "cpu, cuda or cuda:N; auto takes a GPU if there is one")
    compile: bool | Literal["auto"] = option("auto", "Compile the steps; auto does where the run repays it")
    threads: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = option("auto", "CPU threads of one run")
    precision: Literal["auto", "float32", "bfloat16"] = option("auto", "Of convolutions; auto is bfloat16 on a GPU")
    stack: bool | Literal["auto"] | list[NonNegativeInt] = option(
        "auto", "Train a cell's seeds at once, with stacked weights; a run's own config lists those it trained with"
    )
    checkpoint_seconds: float = option(60.0, "Time between checkpoints; with 0, every iteration has one", ge=0)
    init_from: Annotated[str, BeforeValidator(_absolute)] | None = option(None, "A run whose weights to start from")


@dataclass(frozen=True)
class Recipe(Generic[T]):
    """A component's class and options. Each run makes its own instance, as instances hold state."""

    cls: type[T]
    options: dict[str, Any]
    args: tuple[str, ...] = ()

    def make(self) -> T:
        return self.cls(*self.args, **copy.deepcopy(self.options))


@dataclass(frozen=True)
class RunConfig:
    env: Recipe[Environment]
    learner: Recipe[Learner]
    methods: tuple[Recipe[Method], ...]
    net: Net
    eval: Eval
    wandb: Wandb
    general: General
    plugins: tuple[str, ...]

    @property
    def env_label(self) -> str:
        return self.env.make().label

    @property
    def method_names(self) -> list[str]:
        return [method.cls.name for method in self.methods]

    @property
    def method_label(self) -> str:
        return "+".join(self.method_names) or "none"

    @property
    def components(self) -> dict[str, Configurable]:
        made: list[Configurable] = [self.env.make(), self.learner.make(), *(m.make() for m in self.methods)]
        return {component.name: component for component in (*made, self.net, self.eval, self.wandb)}

    def changed(self, **general: Any) -> "RunConfig":
        """With other values for some top-level keys."""
        return replace(self, general=General(**self.general.options() | general))

    def to_dict(self) -> dict[str, Any]:
        """Every key with its value: settings that repeat the run."""
        chosen = {"env": self.env_label, "learner": self.learner.cls.name, "method": self.method_label}
        options = {name: values for name, component in self.components.items() if (values := component.options())}
        return {**chosen, **self.general.options(), "plugins": list(self.plugins), **options}


def is_execution_key(key: str) -> bool:
    return key in EXECUTION_KEYS or key.partition(".")[0] in EXECUTION_KEYS


def meaning(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys of a complete config that say what is trained, as plain data. `a+b` is `b+a`."""
    kept = {key: value for key, value in dotted(config) if not is_execution_key(key)}
    return json.loads(json.dumps(kept | {"method": "+".join(sorted(config["method"].split("+")))}, default=repr))


def load_plugins(settings: Settings) -> tuple[str, ...]:
    """Load the plug-ins that the user named, and insist that they include any that a file names."""
    named = plugin_list(settings.values.get("plugins"))
    allowed = {Path(source).name for source in named} | installed_modules()
    if missing := [source for source in settings.wanted_plugins if Path(source).name not in allowed]:
        raise UsageError(
            f"This config uses the plug-in {missing[0]}, and a file never runs code by itself. "
            f"If you trust it, add plugins={','.join([*named, *missing])}"
        )
    for source in named:
        load_plugin(source)
    return named


def resolve(settings: Settings, unused: set[str] | None = None) -> RunConfig:
    """Check the settings of one run and fill in every default.

    An option of a component that the run lacks is an error, unless a file gave it or `unused` collects it.
    """
    plugins = load_plugins(settings)
    arms = settings.arms()
    if len(arms) > 1:
        raise UsageError(f"This config has several arms: use compare, or pick one with arm={'|'.join(arms)}.")
    settings = _for_its_options(for_environment(*arms.values()))
    for key, value in settings.values.items():
        if isinstance(value, Axis):
            raise UsageError(f"{key} has several values, which only compare takes. A list needs brackets: [a,b].")
    if "env" not in settings.values:
        raise UsageError("No environment is given: add one, such as env=maze. 'zsgzoo list envs' shows them all.")
    options = _by_component(settings.values)
    env = _env_recipe(settings.values["env"], options)
    _refuse_untrusted_imports(env, settings, plugins)
    chosen = settings.values.get("learner", DEFAULT_LEARNER)
    usual = dict(dotted(_recipe(Learner, chosen, {}).cls.defaults)) | dict(dotted(env.make().defaults()))
    options = _by_component(usual | settings.values)
    general = options.pop("", {})
    learner = _recipe(Learner, chosen, options)
    methods = [_recipe(Method, item, options) for item in method_items(settings.values.get("method"))]
    config = RunConfig(
        env=env,
        learner=learner,
        methods=tuple(replace(m, options=m.cls.defaults_under.get(learner.cls.name, {}) | m.options) for m in methods),
        net=Net(**options.get("net", {})),
        eval=Eval(**options.get("eval", {})),
        wandb=Wandb(**options.get("wandb", {})),
        general=General(**general),
        plugins=plugins,
    )
    if config.general.episodes and "steps" not in settings.values:
        config = config.changed(steps=_steps_that_suffice(config, config.general.episodes))
    in_use = config.components
    for key in settings.values:
        owner = key.partition(".")[0]
        if "." in key and owner not in in_use:
            _component_class(owner)(**options[owner])
            if unused is not None:
                unused.add(key)
            elif key not in settings.from_file:
                raise UsageError(f"{key} is set, but this run does not use {owner}: add it, or remove the option.")
    return config


def _steps_that_suffice(config: RunConfig, episodes: int) -> int:
    if (longest := config.env.make().longest_episode()) is None:
        raise UsageError(f"The time limit of {config.env_label} is unknown, so episodes needs a cap: add steps=N.")
    played = episodes * math.prod(method.make().episodes_played_per_kept() for method in config.methods)
    # Each environment has an episode under way when training ends.
    return math.ceil(longest * (played + getattr(config.learner.make(), "envs", 0)))


def for_environment(settings: Settings) -> Settings:
    """The settings with what `per_env` holds for their environment."""
    env, entries = settings.values.get("env"), settings.group("per_env")
    label = env.label if isinstance(env, Environment) else env.name if isinstance(env, type) else env  # type: ignore[attr-defined]
    for name in entries:
        Environment.named(name.partition(":")[0])
    plain = settings.without(*(f"per_env.{name}" for name in entries))
    return entries.get(label, plain) if isinstance(label, str) else plain


def _for_its_options(settings: Settings) -> Settings:
    """The settings with the first entry of `when`, such as `cartpole.train=R`, that their environment meets."""
    env, entries = settings.values.get("env"), settings.group("when")
    name = env.partition(":")[0] if isinstance(env, str) else getattr(env, "name", None)
    met = []
    for condition, entry in entries.items():
        key, equals, text = condition.partition("=")
        if not (equals and (declared := declared_option(key)) and key.partition(".")[0] in Environment.registered()):
            raise UsageError(f"when.{condition} is not valid: write an environment's option, as in cartpole.train=R.")
        if key.partition(".")[0] == name and settings.values.get(key, declared.default) == parse_value(key, text):
            met.append(entry)
    return met[0] if met else settings.without("when")


def method_items(value: Any) -> list[Any]:
    """The methods in "a+b", a method or its class, or a list of these."""
    if isinstance(value, (list, tuple)):
        return [item for part in value for item in method_items(part)]
    if isinstance(value, str):
        return [name for name in value.split("+") if canonical(name) != "none"]
    return [] if value is None else [value]


def _component_class(name: str) -> type[Configurable]:
    known: dict[str, type[Configurable]] = {**SECTIONS, **Plugin.registered()}
    if name in STUDY_KEYS:
        raise _unknown_key(name)
    if name not in known:
        raise unknown("environment, learner, method or section", name, known)
    return known[name]


def declared_option(key: str) -> Any:
    """The declaration behind a dotted key, or None if there is none."""
    owner, _, name = key.rpartition(".")
    known: dict[str, type[Configurable]] = {"": General, **SECTIONS, **Plugin.registered()}
    return known[owner].declared_options().get(name) if owner in known else None


def _by_component(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Options by their owner's name, "" being the top level's. `a.b.c=1` sets one entry of the mapping `a.b`."""
    options: dict[str, dict[str, Any]] = {}
    for key, value in sorted(values.items(), key=lambda item: item[0].count(".")):
        if key in (*CHOICES, "plugins"):
            continue
        if "." not in key and key not in General.declared_options():
            raise _unknown_key(key)
        *path, last = key.split(".") if "." in key else ("", key)
        holder = options
        for name in path:
            holder[name] = dict(holder[name]) if isinstance(holder.get(name), dict) else {}
            holder = holder[name]
        holder[last] = value
    return options


def _unknown_key(key: str) -> UsageError:
    if key in STUDY_KEYS:
        return UsageError(f"{key} is a key of compare: use 'zsgzoo compare', or remove it.")
    owners = {**SECTIONS, DEFAULT_LEARNER: Learner.named(DEFAULT_LEARNER), **Learner.registered()}
    if key in owners or key in Plugin.registered():
        return UsageError(f"{key} is not a value but holds options: write {key}.OPTION=VALUE.")
    if homes := [f"{name}.{key}" for name, owner in owners.items() if key in owner.declared_options()]:
        return UsageError(f"Unknown key '{key}'. Did you mean '{homes[0]}'?")
    return unknown("key", key, [*CHOICES, *General.declared_options(), "plugins", "out", "seeds", "jobs"])


P = TypeVar("P", bound=Plugin)


def _recipe(base: type[P], item: Any, options: Mapping[str, dict[str, Any]], *args: str) -> Recipe[P]:
    """The recipe for a name, a class, or an instance, whose own options take precedence."""
    cls = base.named(item) if isinstance(item, str) else item if isinstance(item, type) else type(item)
    if not issubclass(cls, base):
        raise UsageError(f"{item!r} is no {base.kind}: give a name, or a subclass of zsgzoo.{base.__name__}.")
    if not cls.name:
        raise UsageError(f'{cls.__name__} needs a name of its own: add a line such as name = "my_{base.kind}".')
    own = {key: getattr(item, key) for key in item.given} if isinstance(item, base) else {}
    return Recipe(cls, options.get(cls.name, {}) | own, args)


def _env_recipe(item: Any, options: Mapping[str, dict[str, Any]]) -> Recipe[Environment]:
    if isinstance(item, str):
        name, _, variant = item.partition(":")
        return _recipe(Environment, name, options, variant.strip())
    return _recipe(Environment, item, options, item.variant if isinstance(item, Environment) else "")


def _refuse_untrusted_imports(env: Recipe[Environment], settings: Settings, plugins: Iterable[str]) -> None:
    typed = {key: value for key, value in settings.values.items() if key not in settings.from_file}
    own = _env_recipe(typed.get("env", env.cls), _by_component(typed)).make().imports()
    for module in set(env.make().imports()) - {*own, *plugins, *installed_modules()}:
        raise UsageError(
            f"This config imports the module {module}, and a file never runs code by itself. "
            f"If you trust it, add plugins={module}"
        )
