"""The commands, as a user types them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, extra, procgen_extra, words

TRAIN = ["train", *words(**TINY)]

LOGIT_DECAY = '''
from zsgzoo import Method

class LogitDecay(Method):
    """Keep the policy's logits small."""

    name = "logit_decay"
    needs = {"discrete_actions"}
    weight: float = 1e-3

    def loss(self, agent, batch, out):
        return {"logit_decay": self.weight * out["logits"].square().mean(-1)}
'''

USES_NUMPY = """
import numpy as np
from zsgzoo import Method

class Median(Method):
    name = "median"

    def loss(self, agent, batch, out):
        return {"median": (out["value"] - float(np.median(batch["return"].numpy()))).square()}
"""


def read(path):
    text = Path(path).read_text()
    return [json.loads(line) for line in text.splitlines()] if str(path).endswith(".jsonl") else json.loads(text)


def test_a_run_folder_holds_everything_and_its_config_repeats_the_run(cli):
    status, out, _ = cli(*TRAIN, "env=maze", "method=drac+plr", "seed=3", "out=a")
    assert status == 0 and "test_dynamics" in out and "gap" in out
    result, episodes = read("a/result.json"), read("a/episodes.jsonl")
    expected = {"format": 1, "env": "maze", "learner": "ppo", "methods": ["drac", "plr"], "seed": 3, "steps": 128}
    assert result.items() >= expected.items() and result["plan"]["compile"] is False
    for split, summary in result["splits"].items():
        returns = [row["return"] for row in episodes if row["split"] == split]
        assert (summary["return"], summary["episodes"]) == (sum(returns) / 4, len(returns))
    assert episodes[0]["context"]["size"] == 9
    assert {"step", "loss/policy", "loss/drac/value", "plr/seen"} <= read("a/metrics.jsonl")[0].keys()
    assert torch.load("a/checkpoint.pt", weights_only=True)["steps"] == 128

    assert cli("train", "a/config.yaml", "out=b").status == 0
    assert read("b/result.json")["weights_sha256"] == result["weights_sha256"]


def test_a_run_folder_is_never_overwritten(cli):
    cli(*TRAIN, "env=cartpole", "out=a")
    before = {path: path.read_bytes() for path in Path("a").iterdir()}
    status, _, err = cli(*TRAIN, "env=cartpole", "seed=1", "out=a")
    assert status == 2 and "never overwritten" in err
    assert before == {path: path.read_bytes() for path in Path("a").iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env=mase", "Did you mean 'maze'"),
        ("env=maze method=drak", "Did you mean 'drac'"),
        ("env=maze ppo.learning_rate=1", "Unknown option 'ppo.learning_rate'"),
        ("env=maze lr=1", "Did you mean 'ppo.lr'"),
        ("env=maze ppo.lr=fast", "ppo.lr=fast is not valid"),
        ("env=maze ppo.lr=.nan", "ppo.lr=nan is not valid"),
        ("env=maze steps=-5", "steps=-5 is not valid"),
        ("env=maze steps=1,2", "only compare takes"),
        ("env=maze steps=1 steps=2", "given twice"),
        ("env=maze seeds=3", "key of compare"),
        ("env=maze drac.weight=1", "does not use drac"),
        ("env=maze method=drac+drac", "named twice"),
        ("env=maze ppo.envs=1 ppo.rollout=4", "ppo.minibatches=8 leaves fewer than 2"),
        ("env=maze net.encoder=nature", "at least 36 pixels"),
        ("env=maze eval.splits=[tset]", "Unknown split"),
        ("env=maze plugins=absent.py", "Cannot load the plug-in absent.py"),
        ("env=cartpole method=drac drac.augmentation=crop", "needs image observations"),
        ("env=cartpole cartpole.train=D method=plr", "a choice of training contexts"),
        ("env=gym:Nothing-v0", "Nothing"),
        ("env=procgen:pong", "Unknown Procgen game 'pong'"),
        ("method=drac", "No environment is given"),
        ("quikstart", "Did you mean 'quickstart'"),
        ("absent.yaml", "Cannot read the config absent.yaml"),
    ],
)
def test_a_mistake_gets_status_2_one_message_and_no_folder(cli, arguments, message):
    status, _, err = cli("train", *arguments.split())
    assert status == 2 and message in err and err.count("\n") == 1
    assert not list(Path().iterdir())


def test_a_plug_in_file_composes_with_built_ins(cli):
    Path("decay.py").write_text(LOGIT_DECAY)
    keys = "env=maze plugins=decay.py method=logit_decay+drac logit_decay.weight=0.01 out=a"
    assert cli(*TRAIN, *keys.split()).status == 0
    assert read("a/metrics.jsonl")[0]["loss/logit_decay"] > 0
    assert "logits small" in cli("show", "logit_decay", "plugins=decay.py").out
    assert "add plugins=decay.py" in cli("eval", "a").err
    assert cli("eval", "a", "plugins=decay.py").status == 0
    assert "needs discrete actions" in cli("train", "env=gym:Pendulum-v1", "plugins=decay.py", "method=logit_decay").err


def test_a_plug_in_that_calls_numpy_runs_and_the_user_is_told_why_it_is_slower(cli, monkeypatch):
    monkeypatch.setattr("zsgzoo.engine.compiler.compiled", lambda module, inputs: module)
    Path("median.py").write_text(USES_NUMPY)
    keys = words(**TINY | {"compile": True})
    status, _, err = cli("train", *keys, "env=cartpole", "plugins=median.py", "method=median", "out=a")
    assert status == 0 and "median.py:9" in err
    steps = read("a/result.json")["plan"]["steps"]
    assert steps["act"] == "compiled" and steps["update"].startswith("eagerly")


def test_a_plug_in_that_fails_at_once_leaves_no_folder(cli):
    Path("decay.py").write_text(LOGIT_DECAY.replace(".mean(-1)", ""))
    status, _, err = cli(*TRAIN, "env=maze", "plugins=decay.py", "method=logit_decay", "out=runs/a")
    assert status == 2 and "has shape [32, 4]" in err and not Path("runs").exists()


def test_eval_repeats_the_logged_scores_or_tries_new_contexts(cli):
    cli(*TRAIN, "env=cartpole", "method=recurrent", "out=a")
    assert cli("eval", "a").status == 0
    assert read("a/evaluations/1/result.json")["splits"] == read("a/result.json")["splits"]
    assert cli("eval", "a", "cartpole.train=D", "eval.episodes=7", "eval.splits=[train]").status == 0
    assert [row["context"]["length"] for row in read("a/evaluations/2/episodes.jsonl")] == [0.5] * 7
    assert "belongs to training" in cli("eval", "a", "ppo.lr=1").err
    assert "other observations" in cli("eval", "a", "env=maze").err
    assert "not a run folder" in cli("eval", "nowhere").err


def test_compare_in_processes_trains_what_train_does(cli):
    Path("decay.py").write_text(LOGIT_DECAY)
    keys = [*words(**TINY), "env=cartpole", "plugins=decay.py"]
    status, out, _ = cli("compare", *keys, "method=none,logit_decay+l2", "seeds=2", "jobs=2", "out=s")
    assert status == 0 and all(word in out for word in ("train", "test", "gap", "logit_decay+l2"))
    cli("train", *keys, "method=logit_decay+l2", "seed=1", "out=a")
    hashes = {path: read(path)["weights_sha256"] for path in Path("s").rglob("result.json")}
    assert len(set(hashes.values())) == 4
    assert hashes[Path("s/cartpole/logit_decay+l2/seed-1/result.json")] == read("a/result.json")["weights_sha256"]


def test_compare_refuses_a_bad_cell_before_it_runs_any(cli):
    status, _, err = cli("compare", "env=maze,cartpole", "method=drac", "drac.augmentation=crop", "out=s")
    assert status == 2 and "needs image" in err and not Path("s").exists()


def test_list_and_show(cli):
    for kind, name in {"methods": "drac", "envs": "procgen", "learners": "ppo", "presets": "quickstart"}.items():
        assert name in [entry["name"] for entry in json.loads(cli("list", kind, "--json").out)]
        assert name in cli("list").out and cli("show", name).status == 0
    assert all(word in cli("show", "PLR").out for word in ("Source", "plr.temperature", "context_choice", "Conflicts"))
    assert cli("show", "nothing").status == cli("list", "nothing").status == 2


def test_help_does_not_import_torch():
    code = "import sys, zsgzoo.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_procgen_trains_and_evaluates_with_methods(cli):
    procgen_extra()
    keys = words(**TINY | {"ppo.envs": 2, "steps": 32, "eval.episodes": 1, "net.encoder": "small_cnn"})
    assert cli("train", *keys, "env=procgen:coinrun", "method=drac+plr", "out=a").status == 0
    assert [row["context"]["seed"] < 200 for row in read("a/episodes.jsonl")] == [True, False, False]


def test_minigrid_trains_and_evaluates_with_methods(cli):
    extra("minigrid", "minigrid")
    assert cli(*TRAIN, "env=gym:MiniGrid-Empty-Random-5x5-v0", "method=plr+recurrent", "out=a").status == 0
    assert read("a/result.json")["splits"]["test"]["episodes"] == 4
