"""`paddle.version`: the release of PaddlePaddle whose API Oarlock follows."""

full_version = "1.8.5"
major, minor, patch = full_version.split(".")
rc = "0"
