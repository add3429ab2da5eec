"""Where files are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpuinspect")
