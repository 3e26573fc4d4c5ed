"""`labkit start`, and installs from a wheel and from a git URL, away from the checkout."""

import importlib.metadata
import json
import os
import shutil
import stat
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from jupyterlab.labapp import LabApp

import labkit as lk
from labkit.__main__ import main
from tests.support.installing import (
    ROOT,
    as_git_url,
    as_wheel,
    copy_of_the_repository,
    install,
    run,
)
from tests.support.jupyterlab import running_server

USERS_EXTENSION = """def _jupyter_server_extension_points(): return [{"module": "mine"}]
def _load_jupyter_server_extension(server): pass
"""
# Reports the given minor version of Python, and otherwise only records its arguments.
FAKE_PYTHON = """#!/bin/sh
[ "$1" = -c ] && exec "{python}" -c "import sys; sys.version_info = (3, {minor}); $2"
mkdir -p .venv && echo "$@" >> commands
"""


def test_start_never_overwrites_a_students_work(tmp_path):
    main(["start", str(tmp_path), "--copy-only"])
    assert (tmp_path / "solutions.md").exists()
    edited, deleted, *_ = sorted(tmp_path.glob("*.ipynb"))
    edited.write_text("my work")
    deleted.unlink()
    main(["start", str(tmp_path), "--copy-only"])
    assert edited.read_text() == "my work"
    assert deleted.exists()


def test_a_folder_made_without_solutions_stays_without_them(tmp_path):
    main(["start", str(tmp_path), "--copy-only", "--no-solutions"])
    (tmp_path / "00_start_here.ipynb").unlink()
    main(["start", str(tmp_path), "--copy-only"])
    assert {file.suffix for file in tmp_path.iterdir()} == {".ipynb"}


def test_the_solutions_are_copied_beside_a_students_own_notebook(tmp_path):
    (tmp_path / "01_notes.ipynb").touch()
    main(["start", str(tmp_path), "--copy-only"])
    assert (tmp_path / "solutions.md").exists()


@pytest.mark.parametrize(
    ("arguments", "folder"),
    [("--port 18743", "gradientdice"), ("--no-browser here --port 18743", "here")],
)
def test_an_options_value_is_not_taken_for_the_folder(arguments, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", "")  # so that the command's change is undone
    jupyterlab_options = []
    monkeypatch.setattr(LabApp, "launch_instance", jupyterlab_options.extend)
    main(["start", folder, "--copy-only"])
    main(["start", *arguments.split()])
    assert "--port=18743" in jupyterlab_options
    assert [path.name for path in tmp_path.iterdir()] == [folder]


@pytest.mark.parametrize("version", ["3.10", "3.11"])
def test_make_lab_refuses_an_old_python_and_leaves_out_the_developers_tools(version, tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python = tmp_path / "python"
    minor = version.removeprefix("3.")
    python.write_text(FAKE_PYTHON.format(python=sys.executable, minor=minor))
    python.chmod(0o755)
    command = ["make", "lab", f"PYTHON3={python}", f"PYTHON={python}"]
    environment = {"PATH": os.environ["PATH"]}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    if version == "3.10":
        assert result.returncode != 0
        assert "3.11 or later" in result.stderr
        assert not (tmp_path / ".venv").exists()
    else:
        commands = (tmp_path / "commands").read_text()
        assert "+cpu" in commands
        assert "[dev]" not in commands
        assert "labkit start notebooks" in commands


def test_start_names_a_folder_that_it_cannot_use(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="cannot copy the notebooks"):
        main(["start", str(tmp_path / "file")])


def test_start_serves_the_first_notebook_on_localhost_behind_a_token(tmp_path):
    folder = tmp_path / "mon cours d'été"
    runtime = tmp_path / "runtime"
    main(["start", str(folder), "--copy-only"])
    environment = os.environ | {
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTER_CONFIG_DIR": str(tmp_path / "config"),
    }
    command = [sys.executable, "-m", "labkit", "start", folder, "--no-browser"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 120
            while not list(runtime.glob("jpserver-*-open.html")):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            info_file = next(runtime.glob("jpserver-*.json"))
            info = json.loads(info_file.read_text())
            assert info["hostname"] == "localhost"
            assert Path(info["root_dir"]) == folder
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"{info['url']}?token={info['token']}") as page:
                assert "lab/tree/00_start_here.ipynb" in page.url
            with pytest.raises(urllib.error.HTTPError, match="403"):
                opener.open(f"{info['url']}api/contents")
        finally:
            server.terminate()


@pytest.mark.parametrize("place", ["jupyter_server_config.py", "jupyter_server_config.d/mine.json"])
def test_start_adds_the_save_hook_to_the_users_own_extensions(place, tmp_path, monkeypatch):
    config = tmp_path / ".jupyter" / "config" / place
    config.parent.mkdir(parents=True)
    if config.suffix == ".py":
        config.write_text('c.ServerApp.jpserver_extensions = {"mine": True}')
    else:
        config.write_text('{"ServerApp": {"jpserver_extensions": {"mine": true}}}')
    (tmp_path / "mine.py").write_text(USERS_EXTENSION)
    main(["start", str(tmp_path), "--copy-only"])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with running_server([sys.executable, "-m", "labkit", "start", tmp_path], tmp_path):
        log = (tmp_path / ".jupyter" / "server.log").read_text()
    for extension in ("mine", "labkit.teaching.saving", "jupyterlab"):
        assert f"{extension} | extension was successfully loaded" in log


def test_the_plugin_leaves_another_projects_tests_alone_on_an_old_pytest(tmp_path):
    packages = tmp_path / "packages"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages]
    run(*pip, "pytest==7.2.2", "pluggy==1.0.0")
    test = "import os\ndef test_it(): assert 'LABKIT_UNATTENDED' not in os.environ"
    (tmp_path / "test_other.py").write_text(test)
    environment = {"PYTHONPATH": str(packages), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "labkit.teaching.nbval_plugin",
        "test_other.py",
    ]
    output = run(*command, cwd=tmp_path, env=environment)
    assert "pytest-7.2.2" in output and "1 passed" in output


def test_the_version_is_that_of_the_installed_package():
    assert lk.__version__ == importlib.metadata.version("gradientdice-lab")


def test_pictures_are_the_same_without_isal():
    script = """import hashlib, io, sys
{first_line}
import labkit as lk
from PIL import Image
print(hashlib.sha256(Image.open(io.BytesIO(lk.ui.flow_panel().picture.value)).tobytes()).digest())
"""
    with_isal = run(sys.executable, "-c", script.format(first_line="import isal"))
    without = run(sys.executable, "-c", script.format(first_line="sys.modules['isal'] = None"))
    assert without == with_isal


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_offline_read_only_install_runs_both_tasks(source, tmp_path):
    checkout = copy_of_the_repository(tmp_path)
    package = as_git_url(checkout) if source == "git" else as_wheel(checkout)

    prefix = tmp_path / "env"
    site_packages = install(package, prefix)
    python = prefix / "bin" / "python"
    shutil.rmtree(checkout)

    as_student = []
    if os.geteuid() == 0:  # root ignores file permissions, unless it drops that capability
        as_student = ["setpriv", "--bounding-set=-dac_override"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    options = {"cwd": tmp_path, "env": environment}
    run("chmod", "-R", "a-w", prefix)
    try:
        write = subprocess.run([*as_student, "touch", site_packages / "x"], capture_output=True)
        assert write.returncode != 0
        location = run(python, "-c", "import labkit; print(labkit.__file__)", **options)
        assert location.startswith(str(site_packages))

        config_file = prefix / "etc" / "jupyter" / "jupyter_server_config.d" / "labkit.json"
        config = json.loads(config_file.read_text())
        assert config["ServerApp"]["jpserver_extensions"]["labkit.teaching.saving"]

        folder = tmp_path / "élève n° 1"
        run(*as_student, prefix / "bin" / "labkit", "start", folder, "--copy-only", **options)
        assert all(file.stat().st_mode & stat.S_IWUSR for file in folder.iterdir())
        notebook = folder / "00_start_here.ipynb"  # it has a panel on each task
        run(*as_student, python, "-m", "pytest", "--nbval", notebook, **options)
    finally:
        run("chmod", "-R", "u+w", prefix)
