"""The architecture's rules, and installing the package elsewhere."""

import ast
import json
import re
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from helpers import ROOT, TINY, words

import zsgzoo
from zsgzoo import Method

# Each part may import only those before it.
ORDER = (
    "startup errors memory options registry state rng metrics contexts envs agent augmentation method composition "
    "engine learners evaluation runs studies conformance cards api cli"
)


def imports(path):
    tree, skipped = ast.parse(path.read_text()), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            skipped.update(ast.walk(node))
        if node in skipped:
            continue
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        if isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)


def test_imports_follow_the_flow_of_data():
    order = ORDER.split()
    for path in (ROOT / "zsgzoo").rglob("*.py"):
        part = path.relative_to(ROOT / "zsgzoo").parts[0].removesuffix(".py")
        for module, name in imports(path):
            if module.split(".")[0] == "zsgzoo" and not part.startswith("__"):
                assert order.index([*module.split("."), name][1]) <= order.index(part), f"{path} imports {module}"


def test_the_core_names_no_method():
    built_in = [name for name, cls in Method.registered().items() if cls.__module__.startswith("zsgzoo.methods")]
    # These two are also a function of torch's and a plain word, so they count only in quotes or as classes.
    plain = {"pad": "PAD", "bootstrapped": "Bootstrapped"}
    words = "|".join(name for name in built_in if name not in plain)
    pattern = re.compile(rf"\b(?i:{words})\b|\b({'|'.join(plain.values())})\b|[\"`]({'|'.join(plain)})[\"`]")
    assert len(built_in) >= 4
    for path in (ROOT / "zsgzoo").rglob("*.py"):
        assert not pattern.findall(path.read_text()), path


def test_methods_use_only_the_public_interface():
    for path in (ROOT / "methods").rglob("*.py"):
        for module, name in imports(path):
            if module.split(".")[0] == "zsgzoo":
                assert module == "zsgzoo" and name in zsgzoo.__all__, f"{path} imports {module}.{name}"


def call(*command, **keys):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **keys)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_main_job(source, tmp_path):
    copy = tmp_path / "copy"
    copy.mkdir()
    for name in ("zsgzoo", "methods", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    # The new environment borrows the dependencies, but not the editable install, which a .pth file makes.
    venv.create("env")
    python = tmp_path / "env" / "bin" / "python"
    packages = Path(call(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--no-build-isolation", copy)
        (target,) = tmp_path.glob("zsgzoo-*.whl")
    else:
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            call(*git, *command)
        target = f"git+{copy.as_uri()}"
    call(*pip, "install", "--no-deps", "--no-build-isolation", "--target", packages, target)
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    shutil.rmtree(copy)

    assert call(python, "-c", "import zsgzoo; print(zsgzoo.__file__)").startswith(str(packages))
    call(python, packages / "bin" / "zsgzoo", "compare", "quickstart", *words(**TINY), "seeds=1", "jobs=1", "out=s")
    assert len({tuple(json.loads(path.read_text())["methods"]) for path in Path("s").rglob("result.json")}) == 3
