"""Stopping a run and going on with it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import TINY, outcome, stopped_at, words

import zsgzoo
from zsgzoo import Method, UsageError
from zsgzoo.runs import execution
from zsgzoo.runs.folder import claimed

SIX = {**TINY, "steps": 6 * 64, "quiet": True}
SMALL_MAZE = {"env": "maze", "maze": {"size": 5, "train_levels": 8}, "eval.splits": ["validation"]}


def interrupted(out="a", iteration=3, **keys):
    with stopped_at(iteration), pytest.raises(KeyboardInterrupt):
        zsgzoo.train(**SIX | {"env": "cartpole"} | keys, out=out)
    return Path(out)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("method", ["none", "drac", "plr", "ppg", "pse", "early_stopping", "rl2", "inda", "secant"])
def test_a_resumed_run_ends_as_an_uninterrupted_one(method, monkeypatch):
    """Through a run's folder. `zsgzoo check` shows for every method that its checkpoint holds its state."""
    monkeypatch.setattr(execution, "MOST_METRIC_ROWS", 3)  # so that it stops between two rows
    own = {"ppg": {"ppg": {"rollouts": 2, "epochs": 1, "minibatches": 1}}}.get(method, {})
    keys = {**SMALL_MAZE, **own, "method": method, "eval.every": 256}
    interrupted(**keys)
    resumed = zsgzoo.resume("a", quiet=True)
    assert resumed.result["resumes"] == [{"step": 192, "episodes_restarted": False}]
    assert outcome("a") == outcome(zsgzoo.train(**SIX | keys, out="b").path)


def test_rows_after_the_checkpoint_are_written_once_and_a_cut_line_is_named(cli):
    folder = interrupted(iteration=2)
    early = (folder / "checkpoint.pt").read_bytes()
    with stopped_at(5), pytest.raises(KeyboardInterrupt):
        zsgzoo.resume("a", quiet=True)
    (folder / "checkpoint.pt").write_bytes(early)
    (folder / "metrics.jsonl").write_bytes((folder / "metrics.jsonl").read_bytes()[:-20])
    status, _, err = cli("resume", "a")
    assert status == 0 and "cut off" in err
    assert outcome("a") == outcome(zsgzoo.train(**SIX, env="cartpole", out="b").path)


@pytest.mark.parametrize("lost", ["result.json", "checkpoint.pt"])
def test_a_run_that_died_before_its_first_checkpoint_or_in_its_last_evaluation(lost):
    expected = outcome(zsgzoo.train(**SIX, env="cartpole", out="a").path)
    for name in {lost, "result.json"}:
        Path("a", name).unlink()
    zsgzoo.resume("a", quiet=True)
    assert outcome("a") == expected


def test_resuming_reuses_the_plan_and_leaves_a_finished_run_alone(monkeypatch):
    interrupted(threads="auto")
    monkeypatch.setattr("zsgzoo.engine.choice.ACTIVATIONS_PER_THREAD", 1)
    Path("a/config.yaml").write_text(Path("a/config.yaml").read_text().replace("threads: 1", "threads: auto"))
    assert zsgzoo.resume("a", quiet=True).result["plan"]["threads"] == 1
    before = contents("a")
    zsgzoo.resume("a", quiet=True)
    assert contents("a") == before


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_saves_the_run_and_then_ends_the_command(name):
    keys = words(**TINY | {"steps": 10**7, "eval.every": 0}, env="cartpole", out="a")
    code = "from zsgzoo import cli; from zsgzoo.runs import execution; execution.MOST_METRIC_ROWS = 10**9; cli.main()"
    process = subprocess.Popen([sys.executable, "-c", code, "train", *keys], stderr=subprocess.PIPE, text=True)
    try:
        while not Path("a/metrics.jsonl").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(getattr(signal, name))
        err = process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode == 128 + getattr(signal, name) and "can be resumed" in err and "Traceback" not in err
    assert torch.load("a/checkpoint.pt", weights_only=True)["steps"] == zsgzoo.load("a").metrics[-1]["step"]


def test_checkpoints_follow_the_timer():
    class Crash(Method):
        name = "crash"

        def phase(self, learner, rollout):
            assert learner.iterations < 4

    for seconds in (0, 1000):
        with pytest.raises(AssertionError):
            zsgzoo.train(**SIX, env="cartpole", method=Crash, checkpoint_seconds=seconds, out=f"{seconds}")
    assert torch.load("0/checkpoint.pt")["steps"] == 256 and not Path("1000/checkpoint.pt").exists()


def test_a_simulator_that_cannot_be_saved_restarts_its_episodes_and_the_run_says_so(cli):
    interrupted(env="gym:MountainCar-v0", method="plr+recurrent", gym={"train_seeds": 5, "max_steps": 20})
    status, _, err = cli("resume", "a")
    run = zsgzoo.load("a")
    assert status == 0 and "start again" in err
    assert run.result["resumes"] == [{"step": 192, "episodes_restarted": True}]
    # The first episodes end on step 20. Those begun then are cut on step 24, and played again until step 44.
    assert {row["step"] // 8: row["episode/length"] for row in run.metrics if "episode/length" in row} == {
        24: 20,
        48: 20,
    }


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_checkpoint_is_named_and_nothing_is_touched(cli, damage):
    file = interrupted() / "checkpoint.pt"
    data = bytearray(file.read_bytes())
    weight = torch.load(file)["learner"]["agent.policy_head.weight"].numpy().tobytes()
    data[data.index(weight)] ^= 1
    file.write_bytes({"cut": data[:5000], "flipped": data, "empty": b""}[damage])
    before = contents("a")
    status, _, err = cli("resume", "a")
    assert status == 2 and "checkpoint.pt is damaged" in err and contents("a") == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("file", ["checkpoint.pt", "metrics.jsonl", "result.json"])
def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(cli, file):
    (interrupted() / f"{file}.partial").symlink_to("/dev/full")
    status, _, err = cli("resume", "a")
    assert status == 1 and f"{file}: No space left" in err
    assert cli("resume", "a").status == 0
    assert outcome("a") == outcome(zsgzoo.train(**SIX, env="cartpole", out="b").path)


def test_two_processes_cannot_write_one_run():
    before = contents(interrupted())
    with claimed(Path("a")):
        done = subprocess.run([sys.executable, "-m", "zsgzoo", "resume", "a"], capture_output=True, text=True)
    assert done.returncode == 2 and "Another process is writing" in done.stderr
    assert contents("a").items() >= {path: data for path, data in before.items() if path.name != ".lock"}.items()


def test_resuming_cannot_change_what_the_run_is(cli):
    config = interrupted() / "config.yaml"
    assert "init_from=a" in cli("resume", "a", "steps=1e6").err
    assert "zsgzoo resume a" in cli("train", "env=cartpole", "out=a").err
    config.write_text(config.read_text().replace("clip: 0.2", "clip: 0.3"))
    assert "made with ppo.clip=0.2" in cli("resume", "a").err


PLUGIN = """
from zsgzoo import Method

class Shrink(Method):
    name = "shrink"

    def loss(self, agent, batch, out):
        return {"shrink": 0.1 * out["value"].square()}
"""


def test_a_run_resumes_under_changed_code_only_on_request_and_then_matches_neither_version(cli):
    Path("shrink.py").write_text(PLUGIN)
    interrupted(plugins="shrink.py", method="shrink")
    assert "add plugins=shrink.py" in cli("resume", "a").err
    Path("shrink.py").write_text(PLUGIN.replace("0.1", "0.2"))
    assert "shrink.py has changed" in cli("resume", "a", "plugins=shrink.py").err
    assert cli("resume", "a", "plugins=shrink.py", "changed_code=keep").status == 0
    old, new = json.loads(Path("a/result.json").read_text())["code"]["sha256"]["shrink.py"].split("+")
    assert old != new


def test_init_from_starts_a_new_run_with_the_weights_and_normalisers():
    first = zsgzoo.train(**SIX, env="cartpole", out="a")
    second = zsgzoo.train(**SIX | {"steps": 64, "ppo.lr": 0}, env="cartpole", method="l2", seed=1, init_from="a")
    assert second.result["weights_sha256"] == second.result["init_from"]["weights_sha256"]
    assert second.result["weights_sha256"] == first.result["weights_sha256"] and second.result["steps"] == 64
    assert second.agent.inputs[0].moments.count == pytest.approx(7 * 64, abs=0.1)
    with pytest.raises(UsageError, match="another network"):
        zsgzoo.train(**SIX, env="maze", init_from="a", out="c")
    assert not Path("c").exists()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("env=maze ppo.envs=65536 ppo.rollout=65536 ppo.minibatches=100000", "the rollout"),
        ("env=cartpole net.hidden=[1000000,1000000]", "1,000,000 by 1,000,000"),
        ("env=maze method=ppg ppg.rollouts=10000 ppo.envs=4096 ppo.rollout=256 steps=1e11", "the method ppg"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_the_figure(cli, keys, cause):
    status, _, err = cli("train", *keys.split(), "out=a")
    assert status == 2 and "GB of memory" in err and cause in err and not Path("a").exists()
