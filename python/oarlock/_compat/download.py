"""`paddle.dataset.common`: fetches a file once and keeps it where PaddlePaddle does."""

import hashlib
import os
import shutil
import tempfile
import urllib.request
from http.client import HTTPException

from oarlock.errors import IoError

__all__ = ["DATA_HOME", "download", "md5file"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")

_SILENCE_SECONDS = 60


def md5file(fname: str) -> str:
    """The MD5 of a file, in hexadecimal."""
    digest = hashlib.md5(usedforsecurity=False)
    with open(fname, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def download(url: str, module_name: str, md5sum: str, save_name: str | None = None) -> str:
    """The path of a copy of `url` under DATA_HOME/module_name. It is fetched unless a copy with this MD5 is there."""
    folder = os.path.join(DATA_HOME, module_name)
    path = os.path.join(folder, save_name or url.rpartition("/")[2])
    if os.path.isfile(path) and md5file(path) == md5sum:
        return path
    os.makedirs(folder, exist_ok=True)
    # Every trainer of a job may be here at once, so each fetches into a folder of its own.
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        fetched = os.path.join(staging, "file")
        try:
            with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as source, open(fetched, "wb") as file:
                shutil.copyfileobj(source, file)
        except (OSError, HTTPException) as error:
            raise IoError(f"cannot download {url}: {error}") from error
        if (found := md5file(fetched)) != md5sum:
            raise IoError(f"{url} has MD5 {found}, not {md5sum}")
        os.replace(fetched, path)
    return path
