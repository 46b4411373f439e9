"""The files of a run. docs/run-folder.md describes the format."""

import json
import logging
import os
import secrets
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import filelock
import torch
import yaml

from zsgzoo.errors import TrainingError, UsageError

logger = logging.getLogger("zsgzoo")

FORMAT = 1
LOCK, ERROR, PARTIAL = ".lock", "error.txt", ".partial"


def default_path(label: str) -> Path:
    """A folder under runs/ that no other command picks, even in the same second."""
    return Path("runs", f"{safe_name(label)}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")


def safe_name(text: str) -> str:
    """`text` as a file name that every system accepts."""
    return "".join(c if c.isalnum() or c in "+-_=.," else "-" for c in text).strip(".-")


def refuse_if_used(path: Path) -> None:
    """What a process leaves when it dies before its first whole file does not count as use."""
    if path.is_file() or any(f.name not in (LOCK, ERROR) and f.suffix != PARTIAL for f in path.glob("*")):
        is_unfinished = (path / "config.yaml").exists() and not (path / "result.json").exists()
        other = f", or continue it with 'zsgzoo resume {path}'" if is_unfinished else ""
        raise UsageError(f"{path} already exists, and is never overwritten: choose another out{other}.")


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Be the only process that writes a folder. The system ends the claim if the process dies.

    A folder that was made for this and stays empty is removed again.
    """
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    lock = filelock.FileLock(path / LOCK)
    try:
        lock.acquire(timeout=1)  # a look at whether it is claimed holds the lock for an instant
    except filelock.Timeout:
        raise UsageError(f"Another process is writing {path}: wait for it to end, or stop it.") from None
    except OSError as error:
        raise UsageError(f"Cannot write in {path} ({error.strerror}): choose another out.") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):  # a parent folder may hold something else by now
            if made and all(file.name == LOCK for file in path.iterdir()):
                (path / LOCK).unlink(missing_ok=True)
                for folder in made:
                    folder.rmdir()


def is_claimed(path: Path) -> bool:
    if not (path / LOCK).exists() or not os.access(path / LOCK, os.W_OK):
        return False
    try:
        with filelock.FileLock(path / LOCK, blocking=False):
            return False
    except filelock.Timeout:
        return True


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps it
        if not isinstance(cause, OSError):
            raise
        raise TrainingError(
            f"Cannot write {path}: {cause.strerror}. What was saved before is intact: fix that, then resume."
        ) from None


@contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """Write a file so that it holds the old content or all of the new, whenever the process dies."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with _writing(path):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomically(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        version = content["format"]
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path} is damaged: restore it from a copy, or move it away.") from None
    if version != FORMAT:
        raise UsageError(f"{path} has format {version}: upgrade zsgzoo to read it.")
    return content


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoint = self.path / "checkpoint.pt"
        self.episodes = self.path / "episodes.jsonl"
        self.result = self.path / "result.json"
        self.error = self.path / ERROR

    def save_config(self, config: dict[str, Any]) -> None:
        with atomically(self.config) as file:
            file.write(yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())

    def log(self, line: str) -> None:
        with _writing(self.metrics), self.metrics.open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def rewind_log(self, lines: list[str]) -> None:
        """Make the log what it was at a checkpoint, as the steps since then are about to be taken again."""
        if self.metrics.exists() and self.metrics.read_bytes()[-1:] not in (b"\n", b""):
            logger.warning("The last line of %s is cut off. The resumed run writes it anew.", self.metrics)
        if lines or self.metrics.exists():
            with atomically(self.metrics) as file:
                file.writelines(line.encode() + b"\n" for line in lines)

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows that are completely written."""
        text = self.metrics.read_text(encoding="utf-8") if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def latest_row(self) -> dict[str, Any]:
        """The last whole row of training metrics, found without reading the whole log."""
        if self.metrics.exists():
            with self.metrics.open("rb") as file:
                start = file.seek(max(0, self.metrics.stat().st_size - 2**15))
                for line in reversed(file.read().split(b"\n")[start > 0 : -1]):
                    if b'"seconds"' in line:
                        return json.loads(line)
        return {"step": 0}

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        with atomically(self.checkpoint) as file:
            torch.save({"format": FORMAT, **checkpoint}, file)

    def load_checkpoint(self) -> dict[str, Any]:
        if not self.checkpoint.is_file():
            raise UsageError(f"{self.path} has no checkpoint.pt: name the folder of a run that has saved one.")
        try:
            with zipfile.ZipFile(self.checkpoint) as archive:
                if archive.testzip():  # torch.load ignores the checksums
                    raise zipfile.BadZipFile
            checkpoint = torch.load(self.checkpoint, map_location="cpu", weights_only=True, mmap=True)
            version = checkpoint["format"]
        except Exception as error:
            raise UsageError(
                f"{self.checkpoint} is damaged, or is no checkpoint ({type(error).__name__}). Restore it from a "
                "copy. An unfinished run starts again from its first step if you move the file away and resume."
            ) from error
        if version != FORMAT:
            raise UsageError(f"{self.checkpoint} has format {version}: upgrade zsgzoo to read it.")
        return checkpoint

    def save_result(self, result: dict[str, Any], episodes: Iterable[dict[str, Any]]) -> None:
        with atomically(self.episodes) as file:
            file.writelines(json.dumps(row).encode() + b"\n" for row in episodes)
        write_json(self.result, result)  # last, as it marks the run finished

    def read_result(self) -> dict[str, Any] | None:
        return read_json(self.result) if self.result.exists() else None
