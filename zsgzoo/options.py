"""Options, declared once as annotated class attributes, from which configs and cards are derived."""

import copy
import inspect
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, get_origin

import pydantic

from zsgzoo.errors import UsageError, unknown


@dataclass(frozen=True)
class Option:
    default: Any
    help: str = ""
    bounds: dict[str, float] = field(default_factory=dict)
    type: Any = Any

    @cached_property
    def _adapter(self) -> pydantic.TypeAdapter[Any]:
        bounds: dict[str, Any] = self.bounds
        config = pydantic.ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
        bounded: Any = Annotated[self.type, pydantic.Field(**bounds)]
        return pydantic.TypeAdapter(bounded, config=config)

    def parse(self, key: str, value: Any) -> Any:
        """`value` as this option's type, or an error that names `key`."""
        try:
            parsed = self._adapter.validate_python(value)
        except pydantic.ValidationError as error:
            reasons = dict.fromkeys(problem["msg"].removeprefix("Input ") for problem in error.errors())
            raise UsageError(f"{key}={value} is not valid: it {', or '.join(reasons)}.") from None
        if isinstance(value, bool) and not isinstance(parsed, bool):
            raise UsageError(f"{key}={value} is not valid: it should be a number.")
        return parsed


def option(default: Any, help: str, **bounds: float) -> Any:
    """An option with help text and, optionally, the bounds `ge`, `gt`, `le`, `lt` and `min_length`."""
    return Option(default, help, bounds)


class Configurable:
    """A class whose annotated attributes with defaults are its options."""

    name: ClassVar[str]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        declared = self.declared_options()
        prefix = f"{self.name}." if getattr(self, "name", "") else ""
        for key in options.keys() - declared.keys():
            raise unknown("option", prefix + key, (prefix + known for known in declared))
        self.given = frozenset(options)
        for key, declaration in declared.items():
            if key in options:
                setattr(self, key, declaration.parse(prefix + key, options[key]))
            else:
                setattr(self, key, copy.deepcopy(declaration.default))

    @classmethod
    def declared_options(cls) -> dict[str, Option]:
        return _declared_options(cls, tuple(vars(cls)))  # type: ignore[arg-type]

    def options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.declared_options()}


@cache
def _declared_options(cls: type, attributes: tuple[str, ...]) -> dict[str, Option]:
    """`attributes` only keys the cache: a class that is being unpickled gets them after it is made."""
    found: dict[str, Option] = {}
    for base in reversed(cls.__mro__):
        if not issubclass(base, Configurable):
            continue
        annotations = inspect.get_annotations(base, eval_str=True)
        for key, value in vars(base).items():
            if key.startswith("_") or key == "name" or (key not in annotations and key not in found):
                continue
            if key not in found and _is_declaration(base, key):
                continue
            # A subclass may change only the default, and keep the type, help and bounds.
            inherited = replace(found.get(key, Option(None)), default=value)
            declared = value if isinstance(value, Option) else inherited
            found[key] = replace(declared, type=annotations.get(key, inherited.type))
    return found


def _is_declaration(cls: type, key: str) -> bool:
    """Whether `key` is a `ClassVar` here or in a base, as `needs` is."""
    annotations = (inspect.get_annotations(base).get(key) for base in cls.__mro__)
    return any(get_origin(annotation) is ClassVar or "ClassVar" in str(annotation) for annotation in annotations)
