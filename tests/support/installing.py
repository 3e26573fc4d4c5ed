"""Installing this repository into a new environment, with no network."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    """Run a command that must succeed, and return its output."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_of_the_repository(folder):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "site", "dist")
    return shutil.copytree(ROOT, folder / "source", ignore=ignored)


def as_git_url(checkout):
    """Commit the folder to a new repository, and return its address for pip."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", "init", cwd=checkout)
    run("git", "add", ".", cwd=checkout)
    run("git", *identity, "commit", "-m", "Copy", cwd=checkout)
    return f"git+{checkout.as_uri()}"


def as_wheel(checkout):
    """Build a wheel beside the folder, and return its path."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", checkout.parent, checkout)
    (wheel,) = checkout.parent.glob("*.whl")
    return wheel


def install(package, prefix):
    """Make an environment with the package in it, and return its site-packages folder."""
    venv.create(prefix, symlinks=True)
    (site_packages,) = prefix.glob("lib/python3*/site-packages")
    # The new environment uses this one's dependencies.
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(prefix / "bin" / "python", "-m", "pip", "install", *offline, package)
    return site_packages
