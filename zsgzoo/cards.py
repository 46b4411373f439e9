"""Cards: what a plug-in is, drawn from its docstring and declarations, for `zsgzoo show` and the docs."""

import inspect
import re
from itertools import groupby
from typing import Any

from zsgzoo.agent import Encoder
from zsgzoo.augmentation import Augmentation
from zsgzoo.composition import claims_of
from zsgzoo.envs import Environment
from zsgzoo.errors import unknown
from zsgzoo.learners import Learner
from zsgzoo.method import Method
from zsgzoo.options import Configurable
from zsgzoo.registry import Plugin, canonical
from zsgzoo.runs.config import SECTIONS
from zsgzoo.runs.settings import presets
from zsgzoo.studies.launcher import LAUNCHERS, launcher_class
from zsgzoo.studies.report import ReportOptions

KINDS: dict[str, type[Plugin]] = {
    "methods": Method,
    "envs": Environment,
    "learners": Learner,
    "encoders": Encoder,
    "augmentations": Augmentation,
}
LISTS = (*KINDS, "presets")


def card(cls: type[Configurable]) -> dict[str, Any]:
    """The docstring's first paragraph is the summary. Later ones may open with a label, such as "Source:"."""
    summary, *rest = (" ".join(part.split()) for part in inspect.cleandoc(cls.__doc__ or "").split("\n\n"))
    sections: dict[str, str] = {}
    for paragraph in rest:
        labelled = re.fullmatch(r"([A-Z][a-z]+): (.*)", paragraph)
        label, text = labelled.groups() if labelled else ("Idea", paragraph)
        sections[label] = f"{sections.get(label, '')} {text}".strip()
    options = [
        {"key": f"{cls.name}.{key}", "default": declared.default, "help": declared.help}
        for key, declared in cls.declared_options().items()
    ]
    found = {"name": cls.name, "kind": getattr(cls, "kind", "section"), "summary": summary}
    if issubclass(cls, Method):
        rivals = [name for name, m in Method.registered().items() if m is not cls and claims_of(m) & claims_of(cls)]
        found |= {"needs": sorted(cls.needs), "claims": sorted(claims_of(cls)), "conflicts": rivals}
        for values, alike in groupby(cls.defaults_under, cls.defaults_under.__getitem__):
            sections[f"Defaults under {' and '.join(alike)}"] = (
                ", ".join(f"{k}={str(v).lower()}" for k, v in values.items()) + "."
            )
        found |= {"learners": Learner.hosts_of(cls)}
    return found | {"sections": sections, "options": options}


def preset_card(name: str) -> dict[str, Any]:
    """A preset's summary is its first comment."""
    text = presets()[name].read_text(encoding="utf-8")
    return {"name": name, "kind": "preset", "summary": text.partition("\n")[0].removeprefix("# "), "text": text}


def listing(kind: str) -> list[dict[str, Any]]:
    if kind not in LISTS:
        raise unknown("list", kind, LISTS)
    if kind == "presets":
        return [preset_card(name) for name in presets()]
    return [card(cls) for cls in KINDS[kind].registered().values()]


def cards_named(name: str) -> list[dict[str, Any]]:
    """Every card of that name: presets, encoders and augmentations have their own namespaces."""
    sections = [*SECTIONS.values(), ReportOptions, *map(launcher_class, LAUNCHERS)]
    every = [*(entry for kind in LISTS for entry in listing(kind)), *map(card, sections)]
    wanted = canonical(name.partition(":")[0])
    found = [entry for entry in every if entry["name"] == wanted]
    if not found:
        raise unknown("name", name, {entry["name"] for entry in every})
    return found
