"""report.html."""

import base64
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from zsgzoo.studies.report import sheets
from zsgzoo.studies.report.analysis import Analysis
from zsgzoo.studies.report.formats import Request
from zsgzoo.studies.report.gallery import Picture, embeddings_note, limits_note
from zsgzoo.studies.report.ranking import FEWEST_SEEDS
from zsgzoo.studies.report.sheets import Sheet
from zsgzoo.studies.report.text import duration, spanned
from zsgzoo.studies.report.versions import version_sheets

MOST_OPEN_TABLES = 3
"""Beyond this many in a section, each is folded."""


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    pictures: list[Picture]
    sheets: list[Sheet]

    @property
    def is_folded(self) -> bool:
        return len(self.sheets) > MOST_OPEN_TABLES


def render(analysis: Analysis, pictures: list[Picture], files: list[str]) -> str:
    jinja = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    jinja.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return jinja.get_template("report.html").render(
        analysis=analysis,
        counts=_counts(analysis),
        rankings=[
            (ranking, [picture for picture in pictures if picture.subject is ranking], sheets.ranking_sheet(ranking))
            for ranking in analysis.headlines
        ],
        sections=[section for section in _sections(analysis, pictures) if section.pictures or section.sheets],
        diagnostics=list(dict.fromkeys(task.env for task in analysis.tasks if task.is_diagnostic)),
        limits=f"{limits_note(analysis)} {embeddings_note(analysis)}".strip(),
        requests=_requests(analysis),
        provenance=_provenance(analysis),
        files=files,
        fewest_seeds=FEWEST_SEEDS,
    )


def _sections(analysis: Analysis, pictures: list[Picture]) -> list[Section]:
    def section(key: str, title: str, tables: Iterable[Sheet | None] = ()) -> Section:
        return Section(key, title, [p for p in pictures if p.section == key], [sheet for sheet in tables if sheet])

    tasks, by_task = analysis.tasks, analysis.by_task.items()
    return [
        section("versions", "Default, Interpolation, Extrapolation", version_sheets(tasks)),
        section("gaps", "Scores and gaps", (sheets.score_sheet(*pair) for pair in by_task)),
        section("selection", "Selection", map(sheets.selection_sheet, tasks)),
        section("curves", "Curves"),
        section("contexts", "Training contexts"),
        section("shifts", "Kinds of shift", (sheets.shift_sheet(*pair) for pair in by_task)),
        section("factors", "Context factors"),
        section("embeddings", "Embeddings"),
        section("adaptation", "Adaptation", map(sheets.adapted_sheet, tasks)),
        section("profiles", "Profiles"),
        section("cost", "Cost", map(sheets.cost_sheet, analysis.headlines)),
    ]


def _counts(analysis: Analysis) -> dict[str, str]:
    found, entries = analysis.found, [entry for task in analysis.tasks for entry in task.entries.values()]
    kinds = {task.env: task.is_diagnostic for task in analysis.tasks}
    counts = {
        "Environments": sum(not is_diagnostic for is_diagnostic in kinds.values()),
        "Diagnostics": sum(kinds.values()),
        "Methods": len({entry.name for entry in entries}),
        "Finished runs": len(found.runs),
        **{state.capitalize(): len(found.lost(state)) for state in ("failed", "unfinished", "damaged")},
    }
    shown = {name: f"{count:,}" for name, count in counts.items() if count}
    if entries:
        shown["Seeds each"] = spanned(len(entry.cell.runs) for entry in entries)
        shown["Run time"] = duration(sum(run.result.seconds.total for run in found.runs))
    return shown


def _requests(analysis: Analysis) -> list[Request]:
    """The commands that made the runs, then the one that makes this report."""
    requests = [request for study in analysis.found.studies.values() for request in study.requests]
    loose = [run.path for cell in analysis.found.cells if not cell.in_study for run in cell.runs]
    commands = [shlex.join(["zsgzoo", "train", str(path / "config.yaml")]) for path in loose]
    return [*requests, Request(command="\n".join([*commands, analysis.command]))]


def _provenance(analysis: Analysis) -> dict[str, str]:
    seen: dict[str, dict[str, None]] = defaultdict(dict)
    for code in (run.result.code for run in analysis.found.runs):
        hashes = {f"source of {name}": digest and digest[:12] for name, digest in code.sha256.items()}
        for name, value in (code.versions | {"commit": code.commit and code.commit[:12]} | hashes).items():
            if value:
                seen[name][value] = None
    return {name: ", ".join(values) for name, values in seen.items()}
