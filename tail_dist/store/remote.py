"""Storage that a URI names (s3://, gs://, file://, …), through PyArrow as in Ray."""

import os
import posixpath
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tail_dist.episodes.stored import expanded
from tail_dist.errors import InputError
from tail_dist.store.locations import is_uri


@contextmanager
def readable(location: str | os.PathLike[str]) -> Iterator[Path]:
    """A local path with what is at a path or URI, less its episodes."""
    if not is_uri(location):
        yield expanded(location)
        return
    with tempfile.TemporaryDirectory() as copy:
        Remote(os.fspath(location)).download(Path(copy), leave_out=("episodes", "checkpoints"))
        if not any(Path(copy).iterdir()):
            raise InputError(f"There is no map or run folder at {location}.")
        yield Path(copy)


class Remote:
    def __init__(self, uri: str) -> None:
        from pyarrow import ArrowException, fs

        self._uri = uri
        try:
            self._system, self._root = fs.FileSystem.from_uri(uri.rstrip("/"))
        except (ArrowException, OSError, ImportError, ValueError) as error:
            raise InputError(f"Cannot use the storage at {uri}: {error}") from error

    def upload(self, content: bytes, name: str) -> None:
        """The file appears whole or not at all."""
        final = posixpath.join(self._root, name)
        # An object store shows a file only once it is complete, and needs no folders.
        is_object_store = self._system.type_name in ("s3", "gcs", "abfs")
        scratch = final if is_object_store else f"{final}.partial"
        if not is_object_store:
            self._system.create_dir(posixpath.dirname(final))
        with self._system.open_output_stream(scratch, compression=None) as stream:
            stream.write(content)
        if not is_object_store:
            self._system.move(scratch, final)

    def names(self) -> set[str]:
        """Of the files that are there."""
        from pyarrow import fs

        everything = fs.FileSelector(self._root, allow_not_found=True, recursive=True)
        entries = self._system.get_file_info(everything)
        return {posixpath.relpath(entry.path, self._root) for entry in entries if entry.is_file}

    def remove(self, name: str) -> None:
        self._system.delete_file(posixpath.join(self._root, name))

    def download(self, folder: Path, leave_out: Collection[str] = ()) -> None:
        try:
            for name in self.names():
                if not {"..", *leave_out} & set(Path(name).parts):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    stored = posixpath.join(self._root, name)
                    with self._system.open_input_stream(stored, compression=None) as stream:
                        (folder / name).write_bytes(stream.read())
        except OSError as error:
            raise InputError(f"Cannot read the storage at {self._uri}: {error}") from error
