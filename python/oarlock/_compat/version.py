"""`paddle.version`: the release of PaddlePaddle whose API Oarlock follows."""

__all__ = ["full_version", "major", "minor", "patch", "rc"]

full_version = "1.8.5"
major, minor, patch = full_version.split(".")
rc = "0"
