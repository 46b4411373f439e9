"""study.json: the cells that a study has been asked for, and the commands that asked."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Self

from zsgzoo.errors import UsageError
from zsgzoo.options import Configurable
from zsgzoo.runs.config import meaning
from zsgzoo.runs.folder import FORMAT, read_json, write_json
from zsgzoo.runs.settings import Axis, dotted
from zsgzoo.studies.grid import Cell, cell_label, identity

FILE = "study.json"


@dataclass
class Entry:
    """A cell as it is stored."""

    path: str
    env: str
    arm: str
    setting: dict[str, Any]
    seeds: list[int]
    steps: int
    config: dict[str, Any]
    stacks: list[list[int]] = field(default_factory=list)
    """The seeds that train together, or alone, so that a resumed study computes as an uninterrupted one."""

    @property
    def label(self) -> str:
        return cell_label(self.arm, self.setting)

    @property
    def identity(self) -> str:
        return identity(self.arm, self.setting, self.config)

    def folder(self, study: Path, seed: int) -> Path:
        return study / self.path / f"seed-{seed}"


@dataclass
class Manifest:
    baseline: str | None = None
    requests: list[dict[str, str | None]] = field(default_factory=list)
    launch: dict[str, Any] = field(default_factory=dict)
    """The keys that only a study has, as they were last given."""
    cells: list[Entry] = field(default_factory=list)

    @classmethod
    def read(cls, study: Path) -> Self:
        content = read_json(study / FILE)
        try:
            cells = [Entry(**cell) for cell in content["cells"]]
            manifest = cls(content["baseline"], content["requests"], content["launch"], cells)
            folders = [Path(cell.path, f"seed-{seed:d}") for cell in cells for seed in chain(cell.seeds, *cell.stacks)]
        except (KeyError, TypeError, ValueError):
            raise UsageError(f"{study / FILE} is damaged: restore it from a copy.") from None
        for folder in folders:
            if folder.anchor or ".." in folder.parts:
                raise UsageError(f"{study / FILE} names the folder {folder}, which is outside the study.")
        return manifest

    def write(self, study: Path) -> None:
        write_json(study / FILE, {"format": FORMAT, **asdict(self)})

    def admit(self, cells: list[Cell], steps: list[int], seeds: list[int]) -> list[Entry]:
        """Add cells and seeds. A cell that is here already keeps its folder, whatever it would be called now."""
        known, places = {entry.identity: entry for entry in self.cells}, {entry.path: entry for entry in self.cells}
        entries = []
        for cell, cell_steps in zip(cells, steps, strict=True):
            config = {key: value for key, value in cell.config.to_dict().items() if key != "seed"}
            setting, config = json.loads(json.dumps([cell.setting, config], default=repr))
            new = Entry(cell.path.as_posix(), cell.config.env_label, cell.arm, setting, [], cell_steps, config)
            entry = known.get(new.identity, new)
            if entry is new:
                if new.path in places:
                    raise _clash(places[new.path], new)
                self.cells.append(new)
            entry.setting, entry.config = entry.setting | setting, config
            entry.seeds = list(dict.fromkeys([*entry.seeds, *seeds]))
            entries.append(entry)
        self._complete_settings()
        return entries

    def _complete_settings(self) -> None:
        """An option that has become an axis also sets apart the cells from before it was one."""
        axes: dict[tuple[str, str], dict[str, None]] = {}
        for entry in self.cells:
            axes.setdefault((entry.env, entry.arm), {}).update(dict.fromkeys(entry.setting))
        for entry in self.cells:
            values = dict(dotted(entry.config)) | entry.setting
            entry.setting = {key: values[key] for key in axes[entry.env, entry.arm] if key in values}


def _clash(old: Entry, new: Entry) -> UsageError:
    before, now = meaning(old.config), meaning(new.config)
    key = next((key for key in before | now if before.get(key) != now.get(key)), "method")
    values = [_typed(before.get(key)), _typed(now.get(key))]
    return UsageError(
        f"This study has '{old.label}' on {old.env} with {key}={values[0]}, not {values[1]}, and runs are never "
        f"overwritten. Choose another out, or keep both with the axis {key}={','.join(values)}."
    )


def request(source: str | Path | None, keys: Mapping[str, Any]) -> dict[str, str | None]:
    """The command that asks for the same again, with the text of the file that it names."""
    keys = {key: value for key, value in dotted(keys) if key not in ("out", "dry_run", "changed_code")}
    text = Path(source).read_text(encoding="utf-8-sig") if source and Path(source).is_file() else None
    sources = [str(source)] if source else []
    try:
        pairs = [f"{key}={_typed(value)}" for key, value in keys.items()]
        return {"command": shlex.join(["zsgzoo", "compare", *sources, *pairs]), "file": text}
    except TypeError:  # classes and instances have no form on the command line
        pairs = [f"{key!r}: {_in_python(value)}" for key, value in keys.items()]
        arguments = ", ".join([*map(repr, sources), f"**{{{', '.join(pairs)}}}"])
        return {"command": f"zsgzoo.compare({arguments})", "file": text}


def _typed(value: Any) -> str:
    if isinstance(value, Axis):
        return ",".join(map(_typed, value))
    return str(value) if isinstance(value, str | Path) else json.dumps(value, ensure_ascii=False)


def _in_python(value: Any) -> str:
    if isinstance(value, Configurable):
        arguments = [repr(variant)] if (variant := getattr(value, "variant", "")) else []
        arguments += [f"{key}={getattr(value, key)!r}" for key in sorted(value.given)]
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_in_python, value))}]"
    return getattr(value, "__name__", None) or repr(str(value) if isinstance(value, Path) else value)
