"""Measures how a whole compilation's time and memory grow with the number of nodes.

From the checkout's root, with the pinned environment's Python: python -m bench.scale
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cases.large import GRAPHS
from tests.cases.model import to_model
from tests.harness.command import build_folder

# A child's peak memory starts from its parent's, so a bare interpreter stands between this one and the compiler.
LAUNCHER = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)"""


def measure(name: str, nodes: int, options: list[str]) -> tuple[float, float]:
    """Returns the processor seconds, ptxas's included, and the peak resident megabytes of the largest process."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.onnx"
        model.write_bytes(to_model(GRAPHS[name](nodes)).SerializeToString())
        stair, artifact = build_folder() / "bin" / "stair", model.with_suffix(".stair")
        command: list[str | Path] = [stair, "compile", model, *options, "-o", artifact]
        seconds, megabytes = subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *command]).split()[-2:]
    return float(seconds), float(megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--nodes", nargs=2, type=int, default=[2000, 20000])
    parser.add_argument("options", nargs="*", default=["--arch", "sm_80"], help="for `stair compile`, after --")
    args = parser.parse_args()
    print(
        "| Graph | " + " | ".join(f"{n:,} nodes, s | MB" for n in args.nodes) + " | Time grows |\n" + "|---" * 6 + "|"
    )
    for name in args.graphs:
        small, large = (measure(name, nodes, args.options) for nodes in args.nodes)
        cells = " | ".join(f"{seconds:.2f} | {megabytes:.0f}" for seconds, megabytes in (small, large))
        print(f"| {name} | {cells} | {large[0] / small[0]:.1f} times |", flush=True)


if __name__ == "__main__":
    main()
