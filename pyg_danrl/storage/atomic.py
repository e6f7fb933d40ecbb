"""Replaces a file in one step, so that a failure leaves any earlier one whole."""

import errno
import os
import stat
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

ABANDONED_AFTER = 3600  # Seconds without a write, for the partial files of other targets.


def write_atomically(path: str | os.PathLike, content: bytes) -> None:
    """Links are followed. An existing file keeps its mode, and a new one follows the umask.

    The partial files that killed saves left in the folder are removed.
    """
    target = Path(os.path.realpath(path))
    tag = f".{zlib.crc32(os.fsencode(target.name)):08x}"
    try:
        while not _replace(target, tag, content):
            pass
    except OSError as error:  # It names the partial file, or none.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    for partial in target.parent.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            idle = time.time() - partial.stat().st_mtime
            if partial.name.startswith(tag) or idle > ABANDONED_AFTER:
                partial.unlink()
    with suppress(OSError):  # Make the rename outlast a power cut, where the system can.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replace(target: Path, tag: str, content: bytes) -> bool:
    """False if a concurrent save finished first, and took this one for an abandoned one."""
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file")
    partial = target.parent / f"{tag}{uuid.uuid4().hex[:24]}.partial"
    partial.touch(0o600 if old else 0o666, exist_ok=False)
    try:
        with partial.open("r+b") as file:
            file.write(content)
            file.flush()
            if old:
                _copy_access(old, partial)
            os.fsync(file.fileno())
        partial.replace(target)
        return True
    except FileNotFoundError:
        return False
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if path.stat().st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except PermissionError:  # Another group must get no more than everyone had.
            mode &= ~0o070 | (mode & 0o007) << 3
    if path.stat().st_uid != old.st_uid:
        with suppress(PermissionError):
            os.chown(path, old.st_uid, -1)
    with suppress(PermissionError):  # Some file systems have no modes.
        path.chmod(mode)
