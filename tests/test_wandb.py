"""W&B, through its real client: offline, or against a server on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, TINY, stopped_at, words
from wandb_server import Server, read_offline

import zsgzoo
from zsgzoo import Method, TrainingError, UsageError
from zsgzoo.runs.folder import RunFolder, claimed

QUICK = {**TINY, "env": "cartpole", "quiet": True}
OFFLINE, ONLINE = {"wandb.mode": "offline"}, {"wandb.mode": "online"}
BIN = Path(sys.executable).parent


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """In every test the client knows of this server alone, and of no real login."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    with Server() as server:
        for name in ("HOME", "WANDB_CONFIG_DIR", "NETRC"):
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        yield server
        server.shutdown()


@pytest.fixture
def fake_client(tmp_path, monkeypatch):
    """Put other code in the place of the wandb package."""

    def install(source):
        (tmp_path / "fake").mkdir()
        (tmp_path / "fake" / "wandb.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "fake"))

    return install


def assert_mirrors(history, folder, is_finished=True):
    """Every local row once and in order, and then one of tables and videos. A repeated step takes another time."""
    local = RunFolder(folder).read_metrics()
    assert [row["_step"] for row in history] == list(range(len(local) + is_finished))
    for sent, row in zip(history, local, strict=False):
        expected = {"env_steps" if key == "step" else key: value for key, value in row.items() if key != "seconds"}
        assert {key: value for key, value in sent.items() if key[0] != "_" and key != "seconds"} == expected


def test_an_offline_run_holds_rows_scores_tables_and_videos_and_sends_nothing(server):
    options = {"mode": "offline", "project": 2024, "entity": "lab", "group": "g", "tags": ["a"], "notes": "<n>"}
    run = zsgzoo.train(**QUICK, method="rl2", eval={"videos": 2, "every": 64}, wandb=options)
    found, test = read_offline(run.path), run.result["splits"]["test"]
    assert_mirrors(found.history, run.path)
    assert [(metric.glob_name, metric.step_metric) for metric in found.records["metric"]][-1] == ("*", "env_steps")
    place = found.run.project, found.run.entity, found.run.run_group, found.run.tags, found.run.notes
    assert place == ("2024", "lab", "g", ["a"], "<n>") and found.run.display_name == "cartpole rl2 seed 0"
    assert found.config["ppo"]["envs"] == 8 and found.summary["final/test/return"] == test["return"]

    last = found.history[-1]
    table = json.loads((found.files / last["final/scores.path"]).read_text())
    returns = [row[table["columns"].index("return")] for row in table["data"] if row[0] == "test"]
    assert returns == [test["return"], test["adapted"]["episode_2"]["return"]] and last["final/by_factor.nrows"]
    sent = [(found.files / video["path"]).read_bytes() for video in last["videos/test.videos"]]
    assert sent == [(run.path / "videos" / f"test-{index}.gif").read_bytes() for index in range(2)]
    assert found.records["exit"][0].exit_code == 0 and not {"stats", "environment"} & found.records.keys()
    assert not server.requests and [path.name for path in Path().iterdir()] == ["runs"]


def test_off_is_the_default_and_yamls_bare_off(cli):
    Path("off.yaml").write_text("wandb:\n  mode: off\n")
    for out, arguments in {"a": [], "b": ["off.yaml"], "c": ["wandb.mode=off"], "d": ["b/config.yaml"]}.items():
        assert cli("train", *arguments, *words(**TINY, env="cartpole", out=out)).status == 0
        assert yaml.safe_load(Path(out, "config.yaml").read_text())["wandb"]["mode"] == "off"
        assert not Path(out, "wandb").exists()


@pytest.mark.parametrize("word", ["wandb.mode=on", "wandb.project=a/b", "wandb.tags=a", f"wandb.group={'g' * 65}"])
def test_a_bad_option_is_refused_before_training(cli, word):
    status, _, err = cli("train", "env=cartpole", word, "out=a")
    assert status == 2 and word.partition("=")[0] in err and not Path("a").exists()


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_a_run_that_is_killed_past_its_checkpoint_resumes_as_one_run(mode, server):
    keys = QUICK | {"steps": 6 * 64, "wandb.mode": mode, "out": "a", "eval.every": 128}
    script = f"""
import os, sys, zsgzoo
from zsgzoo.runs.journal import Journal
log = Journal._log
def dying(execution, row):
    log(execution, row)
    assert "wandb" not in sys.modules
    if row["step"] == 4 * 64:
        execution.tracker.client._writer.submit(os.kill, os.getpid(), 9).result()
Journal._log = dying
zsgzoo.train(**{keys})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert RunFolder("a").load_checkpoint()["steps"] == 128 and RunFolder("a").latest_row()["step"] == 256
    while not list(Path("a").glob("wandb/*run-*")):  # the killed run's client carries on by itself
        time.sleep(0.1)
    zsgzoo.resume("a", quiet=True)
    if mode == "offline":
        assert_mirrors(read_offline(Path("a")).history, "a")
        for _ in range(2):
            command = [BIN / "wandb", "sync", "--no-skip-synced", *Path("a").glob("wandb/offline-run-*")]
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    (run,) = server.runs.values()
    assert_mirrors(server.history(run), "a")
    assert run.exit == 0 and (mode == "offline" or run.received == len(server.history(run)))


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_studys_runs_are_grouped_by_study_and_cell_beside_a_run_of_the_users(jobs):
    import wandb

    private = wandb.Settings(x_disable_stats=True, x_disable_meta=True, console="off")
    try:
        with wandb.init(mode="offline", settings=private) as mine:
            study = zsgzoo.compare(**QUICK, **OFFLINE, method="none,l2", seeds=1, jobs=jobs, out="my-study")
            assert wandb.run is mine
            mine.log({"own": 1})
    finally:
        wandb.teardown()
    assert [row.keys() & {"own", "env_steps"} for row in read_offline(Path()).history] == [{"own"}]
    ids = {mine.id}
    for (_, cell), (run,) in study.runs.items():
        found = read_offline(run.path)
        assert_mirrors(found.history, run.path)
        assert (found.run.run_group, found.run.job_type, found.config["cell"]) == ("my-study", cell, cell)
        ids.add(found.run.run_id)
    assert len(ids) == 3


def test_sync_and_dashboard_take_a_study_made_without_wandb_and_run_none_of_its_code(cli, server):
    plugin = Path("mine.py")
    plugin.write_text("from zsgzoo import Method\nclass Mine(Method):\n    name = 'mine'\n")
    zsgzoo.compare(**QUICK, plugins="mine.py", method="none,mine", seeds=1, jobs=1, out="s", eval={"videos": 1})
    plugin.write_text("open('ran', 'w')")
    status, out, _ = cli("sync", "s", "wandb.project=p", "wandb.tags=[old]")
    assert status == 0 and out.count(f"{server.url}/team/p/runs/") == 2
    assert any(path.endswith(".gif") for path in server.uploads)
    server.uploads.clear()
    assert cli("sync", "s/cartpole/mine/seed-0").status == 0  # again, alone, and to the same place
    runs = {run.fields["jobType"]: run for run in server.runs.values()}
    assert len(server.runs) == 2 and not any("media" in path for path in server.uploads)
    for cell, run in runs.items():
        assert_mirrors(server.history(run), f"s/cartpole/{cell}/seed-0")
        assert (run.received, run.fields["groupName"], run.fields["tags"]) == (4, "s", ["old"])

    status, out, _ = cli("dashboard", "s")
    (view,) = server.views
    assert status == 0 and f"{server.url}/team/p?nw=" in out and view["displayName"] == "s: cartpole"
    section = json.loads(view["spec"])["section"]
    panels = [panel["config"] for part in section["panelBankConfig"]["sections"] for panel in part["panels"]]
    shown = {key for panel in panels for key in (*panel.get("metrics", ()), *panel.get("mediaKeys", ()))}
    logged = json.loads(runs["mine"].lines["wandb-summary.json"][-1])
    assert {"final/test/return", "eval/gap/return", "episode/return", "videos/test"} <= shown <= logged.keys()
    assert {panel["xAxis"] for panel in panels if "xAxis" in panel} == {"env_steps"}
    (selection,) = section["runSets"]
    assert [each["value"] for each in selection["filters"]["filters"]] == ["cartpole", ["s"]]
    assert selection["grouping"] == [{"section": "config", "name": "cell.value"}] and not Path("ran").exists()


def test_offline_sync_and_dashboard_write_files_and_an_unfinished_run_is_completed_later(cli, server):
    with stopped_at(2), pytest.raises(KeyboardInterrupt):
        zsgzoo.train(**QUICK | {"steps": 3 * 64}, out="a")
    with claimed(Path("a")):
        assert "still training" in cli("sync", "a", "wandb.mode=offline").out
    assert cli("sync", "a", "wandb.mode=offline").status == 0
    first = read_offline(Path("a"))
    assert_mirrors(first.history, "a", is_finished=False)
    zsgzoo.resume("a", quiet=True)
    (written,) = zsgzoo.sync("a", quiet=True, **OFFLINE).values()
    second = read_offline(Path("a"))
    assert_mirrors(second.history, "a")
    assert second.run.run_id == first.run.run_id and Path(written).samefile(second.files.parent)
    (file,) = zsgzoo.dashboard("a", **OFFLINE)
    assert "Generalisation" in json.loads(Path(file).read_text())["views"][0]["sections"] and not server.requests


def test_sync_names_what_is_wrong(cli, server, monkeypatch):
    zsgzoo.train(**QUICK, out="a")
    for arguments, cause in [
        (["nowhere"], "neither a run nor a study"),
        (["a", "plugins=x.py"], "never loads plug-ins"),
        (["a", "wandb.mode=off"], "nothing to do"),
    ]:
        for command in ("sync", "dashboard"):
            status, _, err = cli(command, *arguments)
            assert status == 2 and cause in err
    server.refused = {"file_stream"}
    with pytest.raises(TrainingError, match="refused some of the data"):
        zsgzoo.sync("a", quiet=True)
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(UsageError, match="wandb login"):
        zsgzoo.sync("a", quiet=True)
    Path("a/metrics.jsonl").write_text("{\n")
    with pytest.raises(UsageError, match="Cannot read the run"):
        zsgzoo.sync("a", quiet=True)


FAKE = """
import os, time
from unittest.mock import MagicMock
login, Settings, Table = MagicMock(), MagicMock(), MagicMock()
run = MagicMock(step=0, url="url")
init = MagicMock(return_value=run)
"""
FAILURES = {
    "missing": ("import no_such_package", "No module named"),
    "prompt": ("input()", "EOFError"),
    "start": (FAKE + "init.side_effect = OSError('no route')", "no route"),
    "log": (FAKE + "run.log.side_effect = ValueError('bad row')", "bad row"),
    "finish": (FAKE + "run.finish.side_effect = OSError('disk full')", "disk full"),
    "crash": (FAKE + "os._exit(3)", "ended abruptly"),
    "hang": ("import ctypes; ctypes.PyDLL(None).sleep(600)", "had not finished after 1 seconds"),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failing_client_costs_one_warning_and_no_training(kind, fake_client, caplog):
    class Wordy(Method):
        """Logs more than a pipe holds."""

        name = "wordy"

        def loss(self, agent, batch, out):
            return {"x" * 100_000: 0 * out["value"]}

    fake_client(FAILURES[kind][0])
    run = zsgzoo.train(**QUICK, **ONLINE, method=Wordy, wandb={"timeout": 1 if kind == "hang" else 120})
    (warning,) = [message for message in caplog.messages if "failed" in message]
    assert FAILURES[kind][1] in warning and "zsgzoo sync" in warning and run.result["steps"] == 128


def test_without_a_login_training_goes_on_and_nothing_is_sent(server, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    assert zsgzoo.train(**QUICK, **ONLINE).result["steps"] == 128
    assert "wandb login" in caplog.text and not server.requests


def test_telemetry_is_off_whatever_the_environment_says(fake_client, monkeypatch):
    fake_client("import json, os; json.dump(dict(os.environ), open('seen.json', 'w'))")
    for name, value in {"WANDB_ERROR_REPORTING": "true", "WANDB_MODE": "online", "WANDB_RUN_ID": "mine"}.items():
        monkeypatch.setenv(name, value)
    zsgzoo.train(**QUICK, **OFFLINE)
    seen = json.loads(Path("seen.json").read_text())
    assert (seen["WANDB_ERROR_REPORTING"], seen["WANDB_MODE"], seen.get("WANDB_RUN_ID")) == ("false", "offline", None)


def test_wandbs_agent_drives_the_sweep_in_the_manual(server, monkeypatch):
    sweep = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "wandb.md").read_text(), re.DOTALL)[1])
    sweep["command"] += words(**TINY)
    values = {"ppo.lr": 1e-05, "ppo.anneal": True, "drac.weight": 0.01}
    assert values.keys() == sweep["parameters"].keys()
    values |= {"maze": {"size": 5, "palette": "plain"}, "eval.splits": ["validation"], "eval.every": None}
    server.sweep = yaml.safe_dump(sweep)
    arguments = {key: {"value": value} for key, value in values.items()}
    server.trials = [{"type": "run", "run_id": "trial", "program": "", "args": arguments}]
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    agent = subprocess.run([BIN / "wandb", "agent", "--count=1", "lab/tuning/abc"], capture_output=True, timeout=300)
    assert list(server.runs) == [("tuning", "trial")], agent.stderr.decode()
    run, (folder,) = server.runs["tuning", "trial"], Path("runs").iterdir()
    config, score = yaml.safe_load((folder / "config.yaml").read_text()), zsgzoo.load(folder).result["splits"]
    assert (run.fields["sweep"], run.fields["entity"], run.exit) == ("abc", "lab", 0)
    assert (config["ppo"]["lr"], config["ppo"]["anneal"], config["maze"]["palette"]) == (1e-5, True, "plain")
    summary = json.loads(run.lines["wandb-summary.json"][-1])
    assert summary[sweep["metric"]["name"]] == score["validation"]["return"]
