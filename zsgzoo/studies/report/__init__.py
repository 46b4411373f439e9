"""Reports on studies and runs. They read JSON, safe YAML and plain arrays only, and so never run a plug-in."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from zsgzoo.options import Configurable, option

if TYPE_CHECKING:
    from rich.console import Group

    from zsgzoo.studies.report.analysis import Analysis

__all__ = ["Report", "ReportOptions", "write_report"]

# Within a frame, a link would lead from the notebook's address and not the report's.
_WITHOUT_LINKS = "<style>nav, figcaption a { display: none } a { pointer-events: none; color: inherit }</style>"


class ReportOptions(Configurable):
    """How a report compares runs."""

    name = "report"
    select: Literal["none", "validation"] = option(
        "none", "validation keeps each method's setting with the best validation score; none shows every setting"
    )
    score: Literal["auto", "success", "return"] = option(
        "auto", "The score to rank by; auto is success, unless the environment lacks it or normalises its returns"
    )


@dataclass(frozen=True)
class Report:
    path: Path
    """Of report.html. The tables and the figures are beside it."""
    summary: list[dict[str, Any]] = field(repr=False)
    """The rows of summary.csv."""
    _analysis: "Analysis" = field(repr=False)

    def table(self) -> "Group":
        """The scores, the verdict and the flags, for the terminal."""
        from zsgzoo.studies.report.terminal import overview

        return overview(self._analysis)

    def _repr_html_(self) -> str:
        page = html.escape(self.path.read_text(encoding="utf-8") + _WITHOUT_LINKS)
        return f'<iframe title="Report" sandbox style="width:100%;height:900px;border:0" srcdoc="{page}"></iframe>'


def write_report(folders: Sequence[Path], out: Path, options: ReportOptions, baseline: str | None = None) -> Report:
    """Compare the runs in `folders`, and write report.html, the tables and the figures into `out`."""
    # SciPy, matplotlib and Jinja take a second to import.
    from zsgzoo.studies.report import files, page, tables
    from zsgzoo.studies.report.analysis import analyse
    from zsgzoo.studies.report.gallery import draw_all

    out = Path(out).expanduser()
    analysis = analyse([Path(folder).expanduser() for folder in folders], options, baseline)
    summary, pictures = tables.summary_rows(analysis), draw_all(analysis)
    contents = tables.table_files(analysis, summary)
    contents["report.html"] = page.render(analysis, pictures, list(contents)).encode()
    files.replace_report(out, contents | {picture.path: picture.pdf for picture in pictures})
    return Report(out / "report.html", summary, analysis)
