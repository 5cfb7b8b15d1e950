"""Writing files so that an interruption never leaves half of one."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CLOSED = (errno.EACCES, errno.EPERM, errno.EROFS)


@contextmanager
def explaining_failed_writes(path: Path) -> Iterator[None]:
    """Turn the error of a full disk or a closed folder into one that says what to do."""
    try:
        yield
    except OSError as error:
        about = Path(error.filename or path)
        ours = about.parent == path.parent or about in path.parents
        if not (error.errno in _FULL or (error.errno in _CLOSED and ours)):
            raise
        fix = "Free some space" if error.errno in _FULL else "Allow writing there"
        raise type(error)(
            f"Cannot write {path}: {os.strerror(error.errno)}. {fix}, or choose another folder. "
            "What was saved before is unchanged."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` once the block has written it."""
    temporary = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        with explaining_failed_writes(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.touch()  # A closed folder is found out before the work.
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Replace the file at `path` by `text`, in UTF-8."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
