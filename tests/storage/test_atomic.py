import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyg_danrl.storage import atomic
from pyg_danrl.storage.atomic import write_atomically


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def kill_a_save(path):
    program = (
        "import os, runpy, sys; os.fsync = lambda _: os._exit(9); "
        "runpy.run_path(sys.argv[1])['write_atomically'](sys.argv[2], b'half')"
    )
    assert subprocess.run([sys.executable, "-c", program, atomic.__file__, path]).returncode == 9


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(path):
    before = os.umask(0o027)
    try:
        write_atomically(path, b"model")
        assert mode_of(path) == 0o640
        for mode in (0o600, 0o664):
            path.chmod(mode)
            write_atomically(path, b"model")
            assert mode_of(path) == mode
    finally:
        os.umask(before)


def test_a_full_disk_leaves_the_old_file_and_shows_nothing(path, monkeypatch):
    write_atomically(path, b"old")
    path.chmod(0o600)

    def fail(_):
        assert [mode_of(each) for each in path.parent.iterdir()] == [0o600, 0o600]
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space") as error:
        write_atomically(path, b"new")
    assert (error.value.errno, error.value.filename) == (errno.ENOSPC, str(path))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_the_next_save_removes_what_a_killed_one_left(path):
    write_atomically(path, b"old")
    kill_a_save(path)
    assert path.read_bytes() == b"old"
    assert len(list(path.parent.iterdir())) == 2
    write_atomically(path, b"new")
    assert list(path.parent.iterdir()) == [path]


def test_a_save_under_another_name_removes_it_once_it_is_stale(path):
    kill_a_save(path.with_name("monday"))
    (partial,) = path.parent.iterdir()
    own = path.with_name(".notes.partial")
    own.touch()
    write_atomically(path, b"new")
    assert partial.exists()  # Its writer might still be at work.
    for each in (partial, own):
        os.utime(each, (0, 0))
    write_atomically(path, b"new")
    assert set(path.parent.iterdir()) == {path, own}


def test_a_save_that_another_overtakes_still_lands(path, monkeypatch):
    def overtake(_):
        monkeypatch.undo()
        write_atomically(path, b"quick")

    monkeypatch.setattr(os, "fsync", overtake)
    write_atomically(path, b"slow")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"slow"]


def test_concurrent_saves_never_mix(path):
    def save(number):
        write_atomically(path, bytes([number]) * 100_000)
        content = path.read_bytes()
        return content == content[:1] * 100_000

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(save, range(40)))
    assert list(path.parent.iterdir()) == [path]


def test_a_link_is_followed(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    write_atomically(link, b"model")
    assert link.is_symlink()
    assert path.read_bytes() == b"model"


def test_bad_paths_are_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.pt/inner'"):
        write_atomically(path / "inner", b"")
    with pytest.raises(IsADirectoryError):
        write_atomically(path.parent, b"")
