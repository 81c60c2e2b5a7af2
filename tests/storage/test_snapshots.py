import os
import resource

import pytest

from headway.storage import snapshots
from headway.storage.snapshots import Snapshots
from tests.story import EPOCH


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.fixture
def store(tmp_path):
    return Snapshots(tmp_path, b"key")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / snapshots.FOLDER


def loaded(store, *names):
    return [store.load(name, lambda _: b"") for name in names]


def test_only_old_snapshots_are_dropped(store, folder):
    store.save("old", 1, {}, b"")
    (notes := folder / "notes.txt").touch()
    for path in folder.iterdir():
        os.utime(path, (EPOCH, EPOCH))
    store.save("new", 2, {}, b"")
    store.drop_older(EPOCH + 1)
    assert loaded(store, "old", "new") == [None, 2]
    assert notes.exists()


def test_the_oldest_are_dropped_from_a_full_folder(store, folder, monkeypatch):
    monkeypatch.setattr(snapshots, "BYTES_KEPT", 1500)
    store.save("old", "a" * 1000, {}, b"")
    os.utime(next(folder.iterdir()), (EPOCH, EPOCH))
    store.save("new", "b" * 1000, {}, b"")
    store.drop_older(0)
    assert loaded(store, "old", "new") == [None, "b" * 1000]


def test_a_write_that_fails_leaves_the_old_snapshot_and_nothing_else(store, folder):
    store.save("one", 1, {}, b"")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        store.save("one", "x" * 100_000, {}, b"")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (loaded(store, "one"), len(list(folder.iterdir()))) == ([1], 1)


def test_the_last_of_a_disk_is_left_to_the_database(store, monkeypatch):
    monkeypatch.setattr(snapshots, "BYTES_LEFT_FREE", 1 << 62)
    store.save("one", 1, {}, b"")
    assert loaded(store, "one") == [None]


def test_a_snapshot_that_raises_is_as_good_as_none(store):
    store.save("one", Unloadable(), {}, b"")
    assert loaded(store, "one") == [None]


@pytest.mark.parametrize("fault", ["another owner", "others may write", "another key"])
def test_a_file_that_someone_else_may_have_written_is_not_unpickled(store, folder, tmp_path, monkeypatch, fault):
    store.save("one", 1, {}, b"")
    if fault == "another owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif fault == "others may write":
        next(folder.iterdir()).chmod(0o660)
    else:
        store = Snapshots(tmp_path, b"other")
    assert loaded(store, "one") == [None]
