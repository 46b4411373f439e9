"""Which figures a report has, with their names and captions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.figure import Figure

from zsgzoo.evaluation.embeddings import EMBEDDINGS_FILE
from zsgzoo.studies.report import dot_plots, embedding_plots, line_plots, shift_plots
from zsgzoo.studies.report.analysis import Analysis
from zsgzoo.studies.report.reading import Run
from zsgzoo.studies.report.style import MOST_METHODS, Palette, render, styled
from zsgzoo.studies.report.tasks import Task
from zsgzoo.studies.report.text import printable, some

# A figure takes a fraction of a second for each few panels. The tables have no such limits.
MOST_PANELS = 16
MOST_OF_A_KIND = 4
_BANDS = "Bands are 95% bootstrap intervals."


@dataclass(frozen=True)
class Picture:
    section: str
    subject: object
    """The ranking that it shows, if it shows one."""
    path: str
    caption: str
    inches: float
    svg: bytes
    pdf: bytes


class _Drawing(NamedTuple):
    section: str
    name: str
    caption: str
    figure: Figure | None
    subject: object = None


def draw_all(analysis: Analysis) -> list[Picture]:
    pictures: dict[str, Picture] = {}
    with styled():
        for section, name, caption, figure, subject in _drawings(analysis):
            if figure is not None:
                stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")  # as \includegraphics likes them
                path = f"figures/{stem}{f'-{len(pictures)}' if f'figures/{stem}.pdf' in pictures else ''}.pdf"
                pictures[path] = Picture(section, subject, path, caption, figure.get_figwidth(), *render(figure))
    return list(pictures.values())


def limits_note(analysis: Analysis) -> str:
    """What the figures leave out, if anything."""
    tasks = analysis.tasks
    mapped = [task for task in tasks if task.runs[0].result.by_factor.maps]
    limits = {
        f"{MOST_METHODS} methods": any(len(task.entries) > MOST_METHODS for task in tasks),
        f"{MOST_PANELS} environments": len(tasks) > MOST_PANELS,
        f"{MOST_OF_A_KIND} rankings": len(analysis.headlines) > MOST_OF_A_KIND,
        f"{MOST_OF_A_KIND} environments in radars and heat maps": len(mapped) > MOST_OF_A_KIND,
    }
    reached = ", ".join(limit for limit, is_reached in limits.items() if is_reached)
    return reached and f"Figures show the first {reached}. Tables show everything."


def embeddings_note(analysis: Analysis) -> str:
    """Why saved embeddings have no map, if some have none."""
    paths = [run.path / EMBEDDINGS_FILE for _, runs in _with_embeddings(analysis) for run in runs.values()]
    if paths and not embedding_plots.can_map():
        return "Some runs saved embeddings. To map them, install the umap extra and write this report again."
    unread = some(printable(path) for path in paths if embedding_plots.read_embeddings(path) is None)
    return unread and f"These embeddings are damaged, or too few to map: {unread}."


def _with_embeddings(analysis: Analysis) -> list[tuple[Task, dict[str, Run]]]:
    return [(task, runs) for task in analysis.tasks if (runs := embedding_plots.mapped_runs(task))][:MOST_OF_A_KIND]


def _drawings(analysis: Analysis) -> Iterator[_Drawing]:
    standings = [standing for ranking in analysis.rankings for standing in ranking.standings]
    order = list(dict.fromkeys(standing.name for standing in standings))
    palette = Palette(order, (standing.name for standing in standings if standing.is_baseline))
    yield from _of_rankings(analysis, palette)
    yield from _of_learning(analysis, palette, order)
    yield from _of_shifts(analysis, palette, order)
    yield from _of_embeddings(analysis)


def _of_rankings(analysis: Analysis, palette: Palette) -> Iterator[_Drawing]:
    for ranking in analysis.headlines[:MOST_OF_A_KIND]:
        which = ranking.title if len(analysis.headlines) > 1 else ""
        caption = "Bars are 95% bootstrap intervals." + " Ticks are single seeds." * (len(ranking.tasks) == 1)
        yield _Drawing("ranking", f"ranking {which}", caption, dot_plots.ranking_figure(ranking, palette), ranking)
        caption = f"The share of runs that score above each threshold: higher is better. {_BANDS}"
        yield _Drawing("profiles", f"profile {which}", caption, line_plots.profile_figure(ranking, palette))
        yield _Drawing("cost", f"cost {which}", "Evaluation is not counted.", dot_plots.cost_figure(ranking, palette))


def _of_learning(analysis: Analysis, palette: Palette, order: list[str]) -> Iterator[_Drawing]:
    tasks = analysis.tasks[:MOST_PANELS]
    curves = {task: line_plots.read_curves(task, palette) for task in tasks}
    caption = f"Means over seeds. {_BANDS}"
    if len(tasks) <= 3:
        wanted = [(task, split) for task in tasks for split in (line_plots.ROLLOUTS, "train", task.split)]
        groups = {"curves": wanted}
    else:
        groups = {"curves train": [(t, "train") for t in tasks], "curves held out": [(t, t.split) for t in tasks]}
    for name, wanted in groups.items():
        yield _Drawing("curves", name, caption, line_plots.curves_figure(wanted, curves, palette))
    if gapped := [task for task in tasks if any(entry.gap for entry in task.entries.values())]:
        caption = (
            "Means over seeds. A small gap is good only beside a high score: a policy that learns nothing has none."
        )
        yield _Drawing("gaps", "gaps", caption, dot_plots.gap_figure(gapped, order))
    for env in dict.fromkeys(task.env for task in tasks):
        figure = line_plots.contexts_figure([task for task in analysis.tasks if task.env == env], palette)
        yield _Drawing("contexts", f"contexts {env}", f"Means over seeds. {_BANDS}", figure)


def _of_shifts(analysis: Analysis, palette: Palette, order: list[str]) -> Iterator[_Drawing]:
    if shifted := [task for task in analysis.tasks if len(shift_plots.radar_splits(task)) >= 3][:MOST_OF_A_KIND]:
        caption = "Mean scores by split, each with its kind of shift from the training contexts."
        yield _Drawing("shifts", "shifts", caption, shift_plots.radar_figure(shifted, palette))
    for task in [task for task in analysis.tasks if task.runs[0].result.by_factor.maps][:MOST_OF_A_KIND]:
        maps = shift_plots.pooled_maps(task)
        caption = f"{task.title}: {task.score} on held-out contexts. Dots mark the values met in training."
        yield _Drawing("factors", f"factors {task.title}", caption, shift_plots.factors_figure(task, maps, order))
        caption = f"{task.title}: pairs of factors. Dots mark training contexts; white bins have no held-out ones."
        figure = shift_plots.pairs_figure(task, maps, order, palette.baseline)
        yield _Drawing("factors", f"factor pairs {task.title}", caption, figure)


def _of_embeddings(analysis: Analysis) -> Iterator[_Drawing]:
    for task, runs in _with_embeddings(analysis) if embedding_plots.can_map() else ():
        titled = [
            (f"{name}, seed {run.result.seed}", found)
            for name, run in runs.items()
            if (found := embedding_plots.read_embeddings(run.path / EMBEDDINGS_FILE))
        ]
        if titled:
            player = "the expert's" if titled[0][1].by_expert else "the policy's own"
            caption = f"{task.title}: UMAP of the latent along {player} episodes. Only nearness means anything."
            yield _Drawing("embeddings", f"embeddings {task.title}", caption, embedding_plots.embeddings_figure(titled))
