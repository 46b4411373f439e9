"""Write docs/methods.md from the cards that `zsgzoo show` prints: python scripts/method_cards.py"""

import csv
import json
from itertools import groupby
from pathlib import Path

from composition_matrix import built_in

from zsgzoo.augmentation import Augmentation
from zsgzoo.cards import card
from zsgzoo.method import Method

ROOT = Path(__file__).parent.parent

INTRODUCTION = """# Methods

Each card is also printed by `zsgzoo show NAME`. `python scripts/method_cards.py` writes this page from the
methods' docstrings. Whether a method helps is in [results](results.md), and what it combines with in
[composition](composition.md). The presets `procgen_*`, `dmc_*` and `atari_*` hold the papers' settings: see
`zsgzoo list presets`.

Cost is the time of an iteration relative to plain PPO's, or to DQN's where PPO cannot host the method, at default
options, by `python scripts/method_costs.py` on the machine of [performance](performance.md). On `maze` it is the median
of 9 iterations. On Procgen it is one iteration with the IMPALA network, good to about 0.1. It leaves out the validation
of `early_stopping`, the student of `secant`, the last phase of `exda`, and the adapting of `pad` in evaluation.
"""

AUGMENTATIONS = """## Augmentations

A method's `augmentation` option takes names joined by `+`, or a mapping with options:
`drac.augmentation=crop+colour_jitter`, `'drac.augmentation={shift: {pad: 2}}'`. Any class of `kornia.augmentation`
works by its name, such as `RandomErasing`. Each sample gets its own draw, which its stacked frames and the steps
of its sequence share. In a Dict observation, every key of the right kind is changed.
"""


def _row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def _table(headings: list[str], rows: list[list[object]]) -> list[str]:
    return [_row(*headings), "|---" * len(headings) + "|", *(_row(*row) for row in rows), ""]


def _default(option: dict[str, object]) -> str:
    return json.dumps(option["default"]).strip('"')


def _card(name: str) -> list[str]:
    found = card(Method.named(name))
    declared = {
        key.title(): ", ".join(found[key]) for key in ("learners", "needs", "claims", "conflicts") if found[key]
    }
    facts = [f"- **{label}:** {text}" for label, text in (found["sections"] | declared).items()]
    options = [[f"`{option['key']}`", f"`{_default(option)}`", option["help"]] for option in found["options"]]
    table = _table(["Option", "Default", "Meaning"], options) if options else []
    return [f"### {name}", "", found["summary"], "", *facts, "", *table]


def page() -> str:
    with (ROOT / "results" / "method_costs.csv").open() as file:
        costs = {
            name: [f"{float(cost):.2f}" if cost else "not timed" for cost in row]
            for name, *row in list(csv.reader(file))[1:]
        }
    families = built_in()
    overview: list[list[object]] = [
        [f"[{name}](#{name})", family, card(Method.named(name))["summary"], *costs[name]]
        for name, family in families.items()
    ]
    lines = [INTRODUCTION, *_table(["Method", "Family", "Idea", "Cost, maze", "Cost, Procgen"], overview)]
    for family, names in groupby(families, families.get):
        lines += [f"## {str(family).title()}", "", *(line for name in names for line in _card(name))]
    augmentations: list[list[object]] = [
        [f"`{c['name']}`", c["summary"], ", ".join(f"`{o['key'].split('.')[1]}={_default(o)}`" for o in c["options"])]
        for c in map(card, Augmentation.registered().values())
    ]
    return "\n".join([*lines, AUGMENTATIONS, *_table(["Name", "What it does", "Options"], augmentations)])


if __name__ == "__main__":
    (ROOT / "docs" / "methods.md").write_text(page(), encoding="utf-8")
