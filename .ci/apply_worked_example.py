"""Applies the worked example of docs/contributing.md to the source tree in the working directory."""

import re
import sys
from pathlib import Path

NEW_FILE_PATTERN = re.compile(r"Create\s+`([^`]+)`.*?^```\w+\n(.*?)^```$", re.DOTALL | re.MULTILINE)
EDIT_PATTERN = re.compile(r"^\| `([^`]+)` \| `([^`]+)` \| `([^`]+)` \|$", re.MULTILINE)


def create_file(path: Path, content: str) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.write(content)


def insert_line(path: Path, anchor: str, new_line: str) -> None:
    """Inserts new_line after the only line that equals anchor, with the same indentation."""
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
    indexes = [index for index, line in enumerate(lines) if line.strip() == anchor]
    if len(indexes) != 1:
        sys.exit(f"{path}: expected 1 line equal to {anchor!r}, found {len(indexes)}")
    lines.insert(indexes[0] + 1, lines[indexes[0]].replace(anchor, new_line))
    path.write_text("".join(lines), encoding="utf-8")


def main() -> None:
    page = Path("docs/contributing.md").read_text(encoding="utf-8")
    example = page.split("\n## Worked example", 1)[1]
    for path, content in NEW_FILE_PATTERN.findall(example):
        create_file(Path(path), content)
    for path, anchor, new_line in EDIT_PATTERN.findall(example):
        insert_line(Path(path), anchor, new_line)


if __name__ == "__main__":
    main()
