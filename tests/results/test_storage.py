"""Saving and loading results."""

import stat

import numpy as np
import pytest

import labkit as lk
from labkit._util import files
from tests.support.helpers import same_curves
from tests.support.installing import ROOT
from tests.support.reference import triangular_features

pytestmark = pytest.mark.quick

CHAIN = lk.boyan_chain(0.5)


@pytest.fixture
def grid():
    return lk.sweep(
        [CHAIN, CHAIN.at(1)], "gendice", ["tabular", triangular_features()], lr=[0.01, 3], steps=300
    )


def test_runs_and_sweeps_come_back_whole(grid, tmp_path):
    grid.save(tmp_path / "résultats")
    loaded = lk.load(str(tmp_path / "résultats"))
    assert repr(loaded) == repr(grid)
    for original, copy in zip(grid, loaded, strict=True):
        assert same_curves(original, copy)

    loaded.runs[2].save(tmp_path / "run.npz")
    run = lk.load(tmp_path / "run.npz")
    assert same_curves(lk.learn(CHAIN, **run.settings), run)
    assert run.truth.ratio.tolist() == CHAIN.true_ratio.tolist()


def test_a_file_of_format_version_1_opens():
    grid = lk.load(ROOT / "tests" / "support" / "sweep_version_1.npz")
    assert [run.method for run in grid] == ["gradientdice", "gradientdice"]
    assert [run.settings["lr"] for run in grid] == [0.05, 8]
    assert [run.diverged.all() for run in grid] == [False, True]

    best = grid.best()
    assert best.truth.action_names == list(CHAIN.action_names)
    assert best.steps.tolist() == [0, 100, 200]
    assert np.array_equal(best.settings["features"], triangular_features())
    squared_errors = (best.ratio - CHAIN.true_ratio) ** 2
    assert best.ratio_error[:, -1] == pytest.approx(squared_errors.mean(axis=1))


def test_a_file_of_format_version_2_opens_and_joins_new_runs(tmp_path):
    grid = lk.load(ROOT / "tests" / "support" / "sweep_version_2.npz")
    assert [run.method for run in grid] == ["gradientdice", "mine"]
    old = grid.runs[0]
    assert old.critic is None and old.eta is None
    new = lk.learn(CHAIN, **old.settings)
    assert new.ratio_error == pytest.approx(old.ratio_error)

    (grid + lk.sweep(CHAIN, "gendice", optimizer="adam", steps=10)).save(tmp_path / "all")
    joined = lk.load(tmp_path / "all")
    assert len(joined.select(optimizer="sgd")) == 2
    assert joined.runs[0].critic is None and joined.runs[2].critic.shape == (30, 26)


def test_a_file_of_format_version_3_opens_with_its_warning_and_its_critic():
    grid = lk.load(ROOT / "tests" / "support" / "sweep_version_3.npz")
    built_in, mine = grid
    assert built_in.critic == pytest.approx(lk.learn(CHAIN, **built_in.settings).critic)
    assert built_in.history is None and built_in.limit_value is None
    assert "s.gamma" in mine.warnings[0] and "s.gamma" in repr(grid)


def test_a_failed_save_leaves_the_old_file_whole(grid, tmp_path, monkeypatch):
    path = tmp_path / "grid.npz"
    grid.save(path)
    before = path.read_bytes()

    def full_disk(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(OSError, match="no space"):
        grid.runs[0].save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_save_replaces_only_a_result_that_may_be_written(grid, tmp_path):
    log = tmp_path / "log.npz"
    np.savez(log, rewards=np.arange(5), kind=["a", "b"])
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    protected = tmp_path / "protected.npz"
    grid.save(protected)
    protected.chmod(0o444)
    link = tmp_path / "link.npz"
    link.symlink_to(log)
    reasons = {log: "data would be lost", notes: "lost", link: "lost", protected: "write-protected"}
    for path, reason in reasons.items():
        before = path.read_bytes()
        with pytest.raises(OSError, match=reason):
            grid.runs[0].save(path)
        assert path.read_bytes() == before

    empty = tmp_path / "empty"  # as `tempfile` makes one
    empty.touch()
    grid.save(empty)
    grid.runs[0].save(empty)
    assert same_curves(lk.load(empty), grid.runs[0])


def test_other_files_are_refused_by_name(tmp_path):
    path = tmp_path / "file.npz"
    with pytest.raises(FileNotFoundError, match="missing"):
        lk.load(path)
    files.write(path, "labkit results", 5, {})
    with pytest.raises(ValueError, match=r"format version 5.*upgrade"):
        lk.load(path)
    files.write(path, "labkit results", 1, {"index": "{"})
    with pytest.raises(ValueError, match="damaged"):
        lk.load(path)
    with pytest.raises(ValueError, match="holds Reacher data"):
        lk.load(files.bundled("data") / "reacher.npz")


def test_saving_follows_a_link_and_keeps_the_mode(tmp_path):
    target = tmp_path / "kept.npz"
    target.touch()
    target.chmod(0o640)
    link = tmp_path / "latest.npz"
    link.symlink_to(target.name)
    lk.learn(lk.boyan_chain(), "gendice", steps=5).save(link)
    assert link.is_symlink()
    assert lk.load(target).method == "gendice"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
