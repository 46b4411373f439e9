"""The CSV files and table.tex."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zsgzoo.evaluation.statistics import Estimate
from zsgzoo.studies.report.analysis import Analysis
from zsgzoo.studies.report.formats import Played
from zsgzoo.studies.report.ranking import Ranking, Standing
from zsgzoo.studies.report.sheets import Row, Sheet, Value, ranking_sheet, score_sheet
from zsgzoo.studies.report.text import labelled, printable
from zsgzoo.studies.report.versions import version_sheets


def _with_intervals(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


SUMMARY_COLUMNS = (
    *("env", "arm", "setting", "diagnostic", "seeds", "failed", "unfinished", "damaged", "steps", "score"),
    *_with_intervals("train", "validation", "test", "gap"),
    *("ranked_on", "rank", "winner", "unequal"),
    *_with_intervals("iqm", "mean", "median", "optimality_gap", "improvement"),
    *("seed_median", "baseline", "p_value", "versus_baseline", "training_seconds"),
)
SCORE_COLUMNS = ("env", "arm", "setting", "seed", "steps", "split", "return", "success", "episodes")
ADAPTED_COLUMNS = (*SCORE_COLUMNS, "episode_in_trial", "zero_shot")

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "−": "$-$", "–": "--"}
)


def summary_rows(analysis: Analysis) -> list[dict[str, Any]]:
    """A row for each method in each ranking, then for each cell that has no finished run."""
    rows = [
        _summary_row(ranking, standing) | {"rank": place}
        for ranking in analysis.rankings
        for place, standing in enumerate(ranking.standings, 1)
    ]
    for cell in analysis.found.cells:
        if not cell.runs:
            lost = {state: len(cell.lost(state)) for state in ("failed", "unfinished", "damaged")}
            rows.append({"env": cell.env, "arm": cell.arm, "setting": labelled("", cell.setting), "seeds": 0, **lost})
    return [{column: row.get(column) for column in SUMMARY_COLUMNS} for row in rows]


def table_files(analysis: Analysis, summary: list[dict[str, Any]]) -> dict[str, bytes]:
    scores = list(_score_rows(analysis))
    sheets = [ranking_sheet(ranking) for ranking in analysis.headlines]
    sheets += [score_sheet(task, ranking) for task, ranking in analysis.by_task.items()]
    sheets += version_sheets(analysis.tasks)
    notes = [r"Needs \usepackage{booktabs}. An interval is written as a subscript and a superscript."]
    notes += [f"{ranking.title}: {ranking.verdict}" for ranking in analysis.headlines]
    notes += [f"{flag.title}: {flag.text}" for flag in analysis.flags]
    files = {
        "summary.csv": _csv(SUMMARY_COLUMNS, summary),
        "scores.csv": _csv(SCORE_COLUMNS, [row for row in scores if row["zero_shot"]]),
        "table.tex": "\n".join([*(f"% {printable(note)}" for note in notes), *map(_latex_table, sheets)]),
    }
    if adapted := [row for row in scores if not row["zero_shot"]]:
        files["adapted.csv"] = _csv(ADAPTED_COLUMNS, adapted)
    return {name: text.encode() for name, text in files.items()}


def _summary_row(ranking: Ranking, standing: Standing) -> dict[str, Any]:
    task, entry = ranking.tasks[0], standing.entries[0]
    estimates: dict[str, Estimate | None] = {**standing.aggregates, "improvement": standing.improvement}
    row = {
        "env": "all",
        "arm": entry.cell.arm,
        "setting": labelled("", task.setting | entry.setting),
        "diagnostic": task.is_diagnostic,
        "seeds": standing.seeds,
        "ranked_on": ranking.measure,
        "winner": standing.name == ranking.winner,
        "unequal": ", ".join(ranking.unequal) or None,
        "baseline": standing.baseline and standing.baseline.name,
        "p_value": standing.p_value,
        "versus_baseline": standing.versus_baseline or None,
        "training_seconds": standing.seconds,
    }
    for state in ("failed", "unfinished", "damaged"):
        row[state] = sum(len(entry.cell.lost(state)) for entry in standing.entries)
    if len(ranking.tasks) == 1:
        estimates |= {split: entry.means.get(split) for split in ("train", "validation", "test")} | {"gap": entry.gap}
        row |= {
            "env": task.env,
            "setting": labelled("", entry.cell.setting),
            "steps": round(np.mean([run.result.steps for run in entry.cell.runs])),
            "score": task.score,
            "seed_median": float(np.median(standing.scores[0])),
        }
    for name, estimate in estimates.items():
        row |= dict(zip(_with_intervals(name), estimate or (), strict=False))
    return row


def _score_rows(analysis: Analysis) -> Iterator[dict[str, Any]]:
    for cell in analysis.found.cells:
        names = {"env": cell.env, "arm": cell.arm, "setting": labelled("", cell.setting)}
        for result in (run.result for run in cell.runs):
            for split, first in result.splits.items():
                trial: list[Played] = [first, *first.adapted.values()]
                for episode, played in enumerate(trial, 1):
                    yield names | {
                        "seed": result.seed,
                        "steps": result.steps,
                        "split": split,
                        "return": played.mean_return,
                        "success": played.success,
                        "episodes": played.episodes,
                        "episode_in_trial": episode,
                        "zero_shot": episode == 1,
                    }


def _csv(columns: Sequence[str], rows: list[dict[str, Any]]) -> str:
    def guarded(value: Any) -> Any:
        """A spreadsheet would take such text for a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *([guarded(row[c]) for c in columns] for row in rows)])
    return text.getvalue()


def _latex(text: str) -> str:
    return printable(text).translate(_LATEX)


def _latex_table(sheet: Sheet) -> str:
    def cell(value: Value) -> str:
        if value.interval:
            return r"${}\,_{{{}}}^{{{}}}$".format(value.text, *value.interval)
        return f"${value.text}$" if re.fullmatch(r"-[\d.]+", value.text) else _latex(value.text)

    def line(row: Row) -> str:
        name = _latex(f"{row.name} ({row.note})" if row.note else row.name)
        name = rf"\textbf{{{name}}}" if row.tag == "winner" else name
        name = r"\raggedright " + name.replace("=", r"=\allowbreak{}") if is_wide else name
        return " & ".join([name, *map(cell, row.values)]) + r" \\"

    is_wide = any(len(row.name + row.note) > 24 for row in sheet.rows)
    name_column = r"p{0.25\linewidth}" if is_wide else "l"
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{3.5pt}\renewcommand{\arraystretch}{1.4}",
        rf"\caption{{{_latex(sheet.caption)}}}",
        rf"\begin{{tabular}}{{{name_column}{'r' * len(sheet.headings)}}}",
        r"\toprule",
        " & ".join(map(_latex, ["Method", *sheet.headings])) + r" \\",
        r"\midrule",
        *map(line, sheet.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
