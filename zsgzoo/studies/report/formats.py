"""What a report reads of result.json and study.json. A file that does not fit these models is damaged."""

import math
from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator


class _Model(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Played(_Model):
    """The means over some episodes."""

    mean_return: float = Field(alias="return")
    success: float | None = None
    episodes: int

    def score(self, name: str) -> float:
        value = self.success if name == "success" else self.mean_return
        assert value is not None
        return value


class Split(Played):
    actions: str = "sample"
    shift: str | None = None
    adapted: dict[str, Played] = {}


class Problem(_Model):
    diagnostic: bool = False
    train_contexts: PositiveInt | None = None
    score_range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _has_width(self) -> Self:
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("score_range must rise")
        return self


class Code(_Model):
    versions: dict[str, str | None] = {}
    commit: str | None = None
    sha256: dict[str, str | None] = {}


class FactorMap(_Model):
    """One map of `zsgzoo.evaluation.factors.score_by_factors`."""

    splits: tuple[str, ...]
    factors: tuple[str, ...]
    ticks: tuple[tuple[str, ...], ...]
    bins: list[int]
    episodes: list[PositiveInt]
    mean_return: list[float] = Field(alias="return")
    success: list[float] | None
    trained: list[int]

    @model_validator(mode="after")
    def _lines_up(self) -> Self:
        lengths = {len(column) for column in (self.bins, self.episodes, self.mean_return, self.success or self.bins)}
        size = math.prod(map(len, self.ticks))
        if len(lengths) > 1 or not all(0 <= index < size for index in (*self.bins, *self.trained)):
            raise ValueError("its bins do not fit its ticks")
        return self


class ByFactor(_Model):
    maps: list[FactorMap] = []


class Seconds(_Model):
    training: float
    total: float


class Resume(_Model):
    episodes_restarted: bool = False


class Origin(_Model):
    weights_sha256: str


class Episodes(_Model):
    """Of training."""

    played: int
    kept: int


class Result(_Model):
    format: Literal[1]
    seed: int
    steps: int
    episodes: Episodes | None = None
    weights_sha256: str
    splits: dict[str, Split] = Field(min_length=1)
    seconds: Seconds
    plan: dict[str, Any] = {}
    problem: Problem = Problem()
    code: Code = Code()
    resumes: list[Resume] = []
    init_from: Origin | None = None
    by_factor: ByFactor = ByFactor()


class Request(_Model):
    command: str
    file: str | None = None


class PlannedCell(_Model):
    path: str
    env: str
    arm: str
    setting: dict[str, Any]
    seeds: list[int]
    config: dict[str, Any]

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if PurePath(self.path).anchor or ".." in PurePath(self.path).parts:
            raise ValueError("a cell's path must lie in the study")
        if not isinstance(self.config.get("method"), str):
            raise ValueError("a cell's config must name its methods")
        return self


class Manifest(_Model):
    format: Literal[1]
    baseline: str | None = None
    requests: list[Request] = []
    cells: list[PlannedCell]
