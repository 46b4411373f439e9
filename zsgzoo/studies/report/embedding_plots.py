"""Maps, by UMAP, of the embeddings that runs saved."""

import warnings
import zipfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.colorizer import Colorizer, ColorizingArtist
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from zsgzoo.evaluation.embeddings import EMBEDDINGS_FILE, MOST_STATES
from zsgzoo.studies.report.reading import Run
from zsgzoo.studies.report.style import INK, MUTED, PAGE_WIDTH, add_legend, figure_of, panels, shortened
from zsgzoo.studies.report.tasks import Task

MOST_MAPS = 4
FEWEST_STATES = 5
LARGEST_FILE = 2**28


class Embeddings(NamedTuple):
    latent: np.ndarray
    is_trained: np.ndarray
    """Whether a state's context is a training one."""
    time: np.ndarray
    event: int | None
    """The action from which `time` counts, or None if it counts from the episode's start."""
    by_expert: bool


def can_map() -> bool:
    return find_spec("umap") is not None


def mapped_runs(task: Task) -> dict[str, Run]:
    """For each of the leading methods, the first seed that saved its embeddings."""
    saved = {n: [r for r in e.cell.runs if (r.path / EMBEDDINGS_FILE).is_file()] for n, e in task.entries.items()}
    return dict([(name, runs[0]) for name, runs in saved.items() if runs][:MOST_MAPS])


def read_embeddings(path: Path) -> Embeddings | None:
    """None if the file is damaged, or holds too little to map."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_FILE:
                return None
        with np.load(path, allow_pickle=False) as file:
            latent, is_trained = file["latent"].astype(np.float32), file["split"] == "train"
            by_expert = bool(file["by_expert"])
            time, event = _timed(file["step"], file["episode"], file.get("action") if by_expert else None)
    except Exception:  # zipfile, zlib and NumPy each have several ways to say so
        return None
    fits = latent.ndim == 2 and latent.shape[:1] == time.shape == is_trained.shape and latent.size
    if not (fits and FEWEST_STATES <= len(latent) <= MOST_STATES and np.isfinite(latent).all()):
        return None
    return Embeddings(latent, is_trained, time, event, by_expert)


def _timed(step: np.ndarray, episode: np.ndarray, action: np.ndarray | None) -> tuple[np.ndarray, int | None]:
    """An action that the expert takes once in every episode is what lines the episodes up."""
    step, (episodes, episode) = step.astype(int), np.unique(episode, return_inverse=True)
    for event in () if action is None else np.unique(action):
        if np.array_equal(episode[action == event], np.arange(len(episodes))):
            return step - step[action == event][episode], int(event)
    return step, None


def project(latent: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # of threads, of TensorFlow, and of clusters that lie apart
        from umap import UMAP

        return UMAP(n_neighbors=min(15, len(latent) - 1), init="random", random_state=0).fit_transform(latent)


def embeddings_figure(titled: Sequence[tuple[str, Embeddings]]) -> Figure:
    axes = panels(len(titled), 2, 2.9, PAGE_WIDTH if len(titled) > 1 else 4.5)
    event, times = titled[0][1].event, np.concatenate([found.time for _, found in titled])
    shades = Colorizer("viridis", Normalize(0, times.max()))
    if event is not None:
        shades = Colorizer("RdYlBu_r", CenteredNorm(0, max(1, min(-times.min(), times.max()))))
    for ax, (title, found) in zip(axes, titled, strict=True):
        points = project(found.latent)
        for marker, chosen in (("o", found.is_trained), ("^", ~found.is_trained)):
            x, y = points[chosen].T
            ax.scatter(x, y, 7, found.time[chosen], marker=marker, colorizer=shades, lw=0.1, ec=MUTED)
        if found.event is not None:
            ax.plot(*points[found.time == 0].T, "*", color=INK, ms=4, markeredgewidth=0)
        ax.set(xticks=[], yticks=[], title=shortened(title, 56))
        ax.spines[:].set_visible(True)
    figure, label = figure_of(axes), "step" if event is None else f"steps after the expert's action {event}"
    figure.colorbar(ColorizingArtist(shades), ax=axes, label=label, aspect=30, pad=0.02).outline.set_visible(False)
    marks = {"training contexts": "o", "held-out contexts": "^"} | ({} if event is None else {f"action {event}": "*"})
    add_legend(figure, {name: Line2D([], [], ls="", marker=mark, color=INK, ms=4) for name, mark in marks.items()})
    return figure
