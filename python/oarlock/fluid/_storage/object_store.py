"""An object store through fsspec, as `_core.ObjectStore` calls it."""

from __future__ import annotations

import contextlib
from typing import Any

from oarlock import _core
from oarlock._warnings import warn
from oarlock.errors import Error, IoError

_READ_AHEAD = 16 << 20
_UPLOAD_PART = 64 << 20  # S3 takes 10,000 parts, so a file may have 625 GiB.


class _Upload:
    def __init__(self, file: Any) -> None:
        self._file = file
        self.write = file.write

    def finish(self) -> None:
        self._file.close()

    def abandon(self) -> None:
        if self._file.closed:
            return
        if hasattr(self._file, "upload_id") or hasattr(self._file, "mpu"):
            self._file.discard()  # The parts of an upload that never ends would be kept, and billed, unseen.
            self._file.closed = True
        else:
            self._file.close()


class _Download:
    """Holds a buffer only from the start of a pass over the object to its end."""

    def __init__(self, fs: Any, path: str, size: int) -> None:
        self._fs, self._path, self.size = fs, path, size
        self._file: Any = None

    def read(self, offset: int, count: int) -> bytes:
        if self._file is None:
            self._file = self._fs.open(self._path, "rb", block_size=_READ_AHEAD)
        self._file.seek(offset)
        found = self._file.read(count)
        if offset + count >= self.size:
            self._file.close()
            self._file = None
        return found


class StoreClient:
    def __init__(self, url: str) -> None:
        try:
            import fsspec

            self._fs, _ = fsspec.core.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise Error(
                f"cannot reach {url}: {error}. Install oarlock[remote] and the store's fsspec package, such as s3fs"
            ) from None
        self._is_s3 = "s3" in self._fs.protocol
        # Otherwise its `mv` is a copy, and takes brackets in a path for a pattern.
        self._renames = type(self._fs).mv is not fsspec.AbstractFileSystem.mv
        self._watched: dict[str, Any] = {}

    def _info(self, path: str) -> dict[str, Any] | None:
        try:
            return self._fs.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def kind(self, path: str) -> Any:
        info = self._info(path)
        if info is None:
            return _core.FileKind.ABSENT
        return _core.FileKind.FOLDER if info["type"] == "directory" else _core.FileKind.FILE

    def names(self, folder: str) -> list[str]:
        own = self._fs._strip_protocol(folder).rstrip("/")
        try:
            paths = {path.rstrip("/") for path in self._fs.ls(folder, detail=False)}
        except (FileNotFoundError, NotADirectoryError):
            self._require_bucket(own.partition("/")[0])
            return []
        return sorted(path.rpartition("/")[2] for path in paths - {own})

    def _require_bucket(self, bucket: str) -> None:
        """A mistyped bucket must not pass for a job that has no checkpoint yet."""
        with contextlib.suppress(PermissionError):  # A policy may allow only one prefix.
            if self._is_s3 and self._info(bucket) is None:
                raise IoError(f"there is no bucket '{bucket}'")

    def open(self, path: str) -> _Download | None:
        info = self._info(path)
        return _Download(self._fs, path, info["size"]) if info is not None and info["type"] == "file" else None

    def create(self, path: str) -> _Upload:
        if not self._is_s3:
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return _Upload(self._fs.open(path, "wb", block_size=_UPLOAD_PART))

    def remove(self, path: str) -> None:
        kind = self.kind(path)
        with contextlib.suppress(FileNotFoundError):
            if kind == _core.FileKind.FILE:
                self._fs.rm_file(path)
            elif kind == _core.FileKind.FOLDER and not self._is_s3:
                self._fs.rmdir(path)

    def _version(self, path: str) -> Any:
        info = self._info(path)
        return info and (info["ETag"] if self._is_s3 else self._fs.cat_file(path))

    def watch(self, folder: str) -> None:
        manifest = f"{folder}/{_core.MANIFEST_NAME}"
        self._watched = {manifest: self._version(manifest)}

    def _has_conditional_put(self) -> bool:
        # s3fs silently drops the arguments that an old botocore does not know.
        model = self._fs.s3.meta.service_model if self._is_s3 else None
        return model is not None and "IfMatch" in model.operation_model("PutObject").input_shape.members

    def publish(self, staged: str, manifest: str) -> None:
        """Puts the manifest, unless another writer has since `watch`."""
        expected = self._watched.pop(manifest)
        refusal = IoError("another save was committed here meanwhile; give each job a folder of its own")
        if self._version(manifest) != expected:
            raise refusal
        if self._has_conditional_put():
            content = self._fs.cat_file(staged)
            try:
                self._fs.pipe_file(manifest, content, **({"IfMatch": expected} if expected else {"IfNoneMatch": "*"}))
            except OSError:
                now = self._version(manifest)
                if now == expected:
                    raise
                if self._fs.cat_file(manifest) != content:  # Otherwise a retry ran into our own first try.
                    raise refusal from None
            self.remove(staged)
        else:
            scheme = manifest.partition(":")[0]
            warn(f"{scheme}:// has no conditional put here, so a second writer that commits at once is not kept out")
            if self._renames:
                self._fs.mv(staged, manifest)
            else:
                self._fs.cp_file(staged, manifest)
                self._fs.rm_file(staged)
