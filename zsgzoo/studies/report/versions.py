"""The Default, Interpolation and Extrapolation scores of Packer et al. (2018), beside those that they published."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from zsgzoo.studies.grid import arm_key
from zsgzoo.studies.report.reading import Cell, Run
from zsgzoo.studies.report.sheets import Row, Sheet, Value
from zsgzoo.studies.report.tasks import Task
from zsgzoo.studies.report.text import labelled

SCORES = ("default", "interpolation", "extrapolation")
SPLITS = {"D": "test_D", "R": "test_R", "E": "test"}
UNKNOWN = np.full(len(SCORES), np.nan)
CAPTION = (
    "% success, with the standard deviation over seeds. Default is trained and tested on D, and Interpolation on R."
    " Extrapolation is the geometric mean of D to R, D to E and R to E. Published figures are by Packer et al. 2018,"
    " each the best of a sweep with 15,000 episodes, and their robots are Roboschool's."
)


class Line(NamedTuple):
    by_seed: dict[int, np.ndarray]
    """The three scores, of which those that need a missing run are NaN."""
    published: np.ndarray
    episodes: np.ndarray
    """How many an average run kept in training, and how many it played."""


def three_scores(success: dict[str, float]) -> np.ndarray:
    """From success rates by the versions trained and tested on, such as "DR"."""
    dd, rr, dr, de, re = (100 * success.get(pair, np.nan) for pair in ("DD", "RR", "DR", "DE", "RE"))
    return np.array([dd, rr, np.cbrt(dr * de * re)])


def version_sheets(tasks: list[Task]) -> list[Sheet]:
    """One for each environment that has the three versions, after one of the means over them."""
    by_env: dict[str, dict[str, Line]] = defaultdict(dict)
    published = _published()
    for (env, name), cells in _cells_by_version(tasks).items():
        config = next(iter(cells.values())).config
        by_env[env] |= _lines(name, cells, published.get((env, config["learner"], *arm_key(config["method"])), UNKNOWN))
    sheets = [_sheet(env, lines) for env, lines in by_env.items()]
    if len(by_env) > 1 and (means := dict(_means(list(by_env.values())))):
        sheets.insert(0, _sheet(f"Mean of {', '.join(by_env)}", means))
    return sheets


def _published() -> dict[tuple[str, ...], np.ndarray]:
    rows = csv.DictReader((files("zsgzoo.configs") / "packer_published.csv").read_text(encoding="utf-8").splitlines())
    return {(r["env"], r["learner"], *arm_key(r["method"])): np.array([float(r[s]) for s in SCORES]) for r in rows}


def _cells_by_version(tasks: list[Task]) -> dict[tuple[str, str], dict[str, Cell]]:
    found: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for task in tasks:
        key = f"{task.env}.train"
        others = {name: value for name, value in task.setting.items() if name != key}
        for name, entry in task.entries.items():
            cell = entry.cell
            has_success = all(run.result.splits[task.split].success is not None for run in cell.runs)
            if cell.config.get(key) in ("D", "R") and {*SPLITS.values()} <= {*cell.splits} and has_success:
                found[task.env, labelled(name, others)][cell.config[key]] = cell
    return found


def _lines(name: str, cells: dict[str, Cell], published: np.ndarray) -> Iterator[tuple[str, Line]]:
    """A trial's first episode, and its last if it has several. That is the one which the paper scores."""

    def scores(episode: int) -> dict[int, np.ndarray]:
        success: dict[int, dict[str, float]] = defaultdict(dict)
        for trained, cell in cells.items():
            for run in cell.runs:
                success[run.result.seed] |= {trained + tested: _success(run, tested, episode) for tested in SPLITS}
        return {seed: three_scores(rates) for seed, rates in success.items()}

    results = [run.result for cell in cells.values() for run in cell.runs]
    later = min(len(result.splits["test"].adapted) for result in results)
    episodes = np.mean([(r.episodes.kept, r.episodes.played) if r.episodes else (np.nan,) * 2 for r in results], 0)
    yield name, Line(scores(0), UNKNOWN if later else published, episodes)
    if later:
        yield f"{name}, episode {later + 1} (not zero-shot)", Line(scores(later), published, episodes)


def _success(run: Run, version: str, episode: int) -> float:
    first = run.result.splits[SPLITS[version]]
    return [first, *first.adapted.values()][episode].score("success")


def _means(envs: list[dict[str, Line]]) -> Iterator[tuple[str, Line]]:
    for name in envs[0]:
        lines = [lines[name] for lines in envs if name in lines]
        if len(lines) == len(envs) and (seeds := set.intersection(*(set(line.by_seed) for line in lines))):
            by_seed = {seed: np.mean([line.by_seed[seed] for line in lines], 0) for seed in seeds}
            _, published, episodes = zip(*lines, strict=True)
            yield name, Line(by_seed, np.mean(published, 0), np.mean(episodes, 0))


def _sheet(title: str, lines: dict[str, Line]) -> Sheet:
    rows = []
    for name, line in sorted(lines.items()):
        ours = [_spread(column[~np.isnan(column)]) for column in np.stack(list(line.by_seed.values())).T]
        theirs = ["-" if np.isnan(score) else f"{score:.1f}" for score in line.published]
        texts = [text for pair in zip(ours, theirs, strict=True) for text in pair]
        texts += ["-" if np.isnan(count) else f"{count:,.0f}" for count in line.episodes]
        rows.append(Row(name, [Value(text) for text in (str(len(line.by_seed)), *texts)]))
    headings = [heading for score in SCORES for heading in (score.capitalize(), "published")]
    return Sheet(f"{title}: {CAPTION}", ["Seeds", *headings, "Episodes kept", "played"], rows)


def _spread(scores: np.ndarray) -> str:
    if not len(scores):
        return "-"
    return f"{scores.mean():.1f}" + (f" ({scores.std(ddof=1):.1f})" if len(scores) > 1 else "")
