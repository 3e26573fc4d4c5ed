"""What a saved result of an earlier format version needs, to be read as one of today's."""

from typing import Any

from labkit._util.display import NAIVE_LABEL, USERS_SUFFIX
from labkit.method_registry import users_name


def _migrate_truth(truth: dict[str, Any]) -> None:
    """Version 1 did not name a task's actions, and only the chain's have names."""
    is_chain = truth["name"].startswith("Boyan's Chain")
    truth.setdefault("action_names", ["short step", "long step"] if is_chain else [])


def _migrate_run(run: dict[str, Any]) -> None:
    """Versions 1 and 2 have no critic, no η and no optimiser."""
    settings = run["settings"]
    if "optimizer" in settings:
        return
    run |= {"critic": None, "eta": None}
    # Only the networks' default recipe used Adam.
    settings["optimizer"] = "adam" if settings.get("recipe") == "default" else "sgd"
    # Every user's method had the suffix, and not only one with a built-in method's name.
    if settings["method"].endswith(USERS_SUFFIX):
        settings["method"] = users_name(settings["method"].removesuffix(USERS_SUFFIX))


def migrate(index: dict[str, Any]) -> None:
    """Bring the index of a file up to date, in place."""
    for truth in index.get("truths", ()):
        _migrate_truth(truth)
    for run in index.get("runs", ()):
        _migrate_run(run)
    if "report" in index:  # versions 1 and 2 have no families
        index["report"].setdefault("families", {})
        if not index["report"]["reading"]:  # it has no log, and so no behaviour policy
            index["report"].setdefault("baseline", NAIVE_LABEL)
