"""Checks that `stair opt` accepts a module, and refuses each of the small changes that its comments describe.

    //+ TEXT ==> MESSAGE    adds TEXT here
    //= TEXT ==> MESSAGE    puts TEXT in place of the last line that is not a comment

A ` | ` in TEXT starts a new line. The error must hold MESSAGE and point into TEXT; with `~~>` it may point elsewhere.
"""

import re
import subprocess
import sys
from pathlib import Path

CASE = re.compile(r"\s*//([+=]) (.*?) ?(==>|~~>) (.*)")


def run(lines: list[str], path: Path) -> subprocess.CompletedProcess[str]:
    path.write_text("\n".join(lines))
    return subprocess.run(["stair", "opt", path], capture_output=True, text=True, check=False)


def main(source: Path, scratch: Path) -> int:
    lines = source.read_text().splitlines()
    intact = run(lines, scratch)
    problems = [f"{source}: the module itself is refused: {intact.stderr}"] if intact.returncode else []
    marked = [number for number, line in enumerate(lines) if line.lstrip().startswith(("//+", "//="))]
    for number in marked:
        case = CASE.fullmatch(lines[number])
        assert case, f"{source}:{number + 1}: this is not a case"
        action, text, arrow, message = case.groups()
        at = number
        while action == "=" and lines[at].lstrip().startswith("//"):
            at -= 1
        added = text.split(" | ")
        result = run(lines[:at] + added + lines[at + 1 :], scratch)
        position = re.search(re.escape(str(scratch)) + r":(\d+):\d+: ", result.stderr)
        placed = position and (arrow == "~~>" or at < int(position[1]) <= at + len(added))
        if result.returncode != 1 or message not in result.stderr or not placed:
            problems.append(
                f"{source}:{number + 1}: wanted '{message}', got status {result.returncode}: {result.stderr}"
            )
    print(*problems, sep="\n", file=sys.stderr)
    return 1 if problems or not marked else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
