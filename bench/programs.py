"""Builds or installs the programs that the cases run."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "workrole-bench"
RELEASE = ["--release", "-p", "workrole", "-p", "workrole-bench", "-p", "bench-plugin"]

Command = list[str | Path]


def build(smoke: bool) -> Path:
    """Gives the folder of our programs. A release has the sources, which count in a host's memory."""
    packages = ["--workspace"] if smoke else [*RELEASE, "--features", "workrole/sources"]
    subprocess.run(["cargo", "build", "--locked", *packages], cwd=HERE.parent, check=True)
    return TARGET / ("debug" if smoke else "release")


def ready_built(folder: Path) -> Path:
    for name in ["workrole", "workrole-bench", "libbench_plugin.so"]:
        if not (folder / name).exists():
            raise SystemExit(f"{folder} has no {name}; it comes from: cargo build {' '.join(RELEASE)}")
    return folder.resolve()


def checkout(against: str) -> Path:
    """A folder is taken as it was built. A commit is built beside the peers."""
    if Path(against).is_dir():
        ready_built(Path(against, "target/release"))
        return Path(against).resolve()
    name = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{against}^{{commit}}"]
    commit = subprocess.run(name, cwd=HERE, check=False, stdout=subprocess.PIPE, text=True).stdout.strip()
    if not commit:
        raise SystemExit(f"--against is {against!r}; give a commit, or the folder of a built checkout")
    folder = CACHE / commit
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run(["cargo", "build", "--locked", *RELEASE, "--target-dir", "target"], cwd=folder, check=True)
    return folder


@cache
def install_python_peers() -> Path:
    tools = CACHE / "python/bin"
    subprocess.run([sys.executable, "-m", "venv", tools.parent], check=True)
    subprocess.run([tools / "pip", "install", "--quiet", "-r", HERE / "peers/python/requirements.txt"], check=True)
    return tools / "python"


@cache
def install_bullmq() -> None:
    folder = shutil.copytree(HERE / "peers/bullmq", CACHE / "bullmq", dirs_exist_ok=True)
    subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=folder, check=True, stdout=sys.stderr)


@cache
def peer(program: str) -> Command:
    if program.startswith("python/"):
        return [install_python_peers(), HERE / "peers" / program]
    if program.startswith("bullmq/"):
        install_bullmq()
        return ["node", CACHE / program]
    cargo: Command = ["cargo", "build", "--locked", "--release", "--target-dir", CACHE]
    subprocess.run(cargo, cwd=HERE / "peers" / program, check=True)
    return [CACHE / "release" / program]
