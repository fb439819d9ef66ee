"""gather_notices.py FOLDER RECORD... copies the licence files of installed conda packages.

A RECORD is a package's file in conda-meta. FOLDER gets a folder for each, and a list of all.
"""

import json
import shutil
import sys
from pathlib import Path


def gather(record: Path, folder: Path) -> str:
    package = json.loads(record.read_text())
    source = Path(package["link"]["source"])
    if licences := next(source.glob("*/licenses"), None):
        shutil.copytree(licences, folder / package["name"])
    elif package["license"] not in ("Unlicense", "blessing"):
        sys.exit(f"{source} has no licence file, yet is under {package['license']}")
    return f"{package['name']} {package['version']}: {package['license']}\n"


def main() -> None:
    folder, *records = map(Path, sys.argv[1:])
    folder.mkdir(parents=True)
    lines = [gather(record, folder) for record in records]
    (folder / "README").write_text("This wheel holds code of these libraries.\n\n" + "".join(lines))


if __name__ == "__main__":
    main()
