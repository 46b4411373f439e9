"""Write every seed's scores, and print the table of three: python scripts/packer_scores.py OUT.csv STUDY..."""

import csv
import sys
from pathlib import Path

from zsgzoo.studies.report import ReportOptions
from zsgzoo.studies.report.analysis import analyse
from zsgzoo.studies.report.versions import SPLITS, version_sheets

COLUMNS = "env arm trained_on seed steps episodes_played episodes_kept episode_in_trial tested_on return success"


def main(out: str, *studies: str) -> None:
    analysis = analyse([Path(study) for study in studies], ReportOptions(), None)
    with Path(out).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS.split())
        for cell in analysis.found.cells:
            for result in (run.result for run in cell.runs):
                assert result.episodes
                run = [cell.env, cell.arm, cell.config[f"{cell.env}.train"], result.seed, result.steps]
                run += [result.episodes.played, result.episodes.kept]
                for version, split in SPLITS.items():
                    for episode, played in enumerate([result.splits[split], *result.splits[split].adapted.values()], 1):
                        writer.writerow([*run, episode, version, round(played.mean_return, 3), played.success])
    for sheet in version_sheets(analysis.tasks):
        print(sheet.caption.partition(":")[0])
        for row in [["Method", *sheet.headings], *([row.name, *(v.text for v in row.values)] for row in sheet.rows)]:
            print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
