"""Prints the site-packages folder of this Python's PyTorch, if it has all that ./run needs.

Otherwise it says why not and exits with 1. PyTorch is not imported, which would take seconds.
"""

import importlib.metadata
import sys
from pathlib import Path

OLDEST_VERSION = (2, 10)
NEEDED_FILES = (
    "torch/lib/libtorch_cuda.so",
    "nvidia/*/include/cuda.h",
    "nvidia/*/include/nvrtc.h",
    "nvidia/*/lib/libnvrtc.so.1[23]",
)


def find_site_packages() -> Path:
    try:
        torch = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit(f"run: {sys.executable} has no PyTorch")
    if tuple(int(part) for part in torch.version.split(".")[:2]) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        sys.exit(f"run: PyTorch {torch.version} is older than {oldest}")
    folder = Path(str(torch.locate_file("")))
    for pattern in NEEDED_FILES:
        if not any(folder.glob(pattern)):
            sys.exit(f"run: PyTorch {torch.version} in {folder} came without {pattern}")
    return folder


if __name__ == "__main__":
    print(find_site_packages())
