"""Times one group of contests between Stair and its peers on a GPU. scripts/gpu-check runs this, a group a stage."""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from bench.gpu import groups, kernels, networks
from bench.gpu.contest import Arena
from bench.table import Row, targets
from tests.harness.command import Stair, build_folder

KERNEL_SECONDS, NETWORK_SECONDS = 120, 480


def hold(contest: Callable[[Arena], Row], arena: Arena) -> None:
    try:
        arena.open()
        result = {"row": asdict(contest(arena))}
        (arena.scratch / "result.json").write_text(json.dumps(result))
    except Exception:
        (arena.scratch / "result.json").write_text(json.dumps({"failure": traceback.format_exc()}))


def hold_apart(name: str, contest: Callable[[Arena], Row], args: argparse.Namespace) -> dict[str, object]:
    """In a process of its own, because a fault spoils the CUDA context. This one never starts CUDA, so it may fork."""
    seconds = KERNEL_SECONDS if args.group in groups.KERNELS else NETWORK_SECONDS
    tuning = args.tune and args.tune / (re.sub(r"\W+", "_", name) + ".json")
    with tempfile.TemporaryDirectory() as scratch:
        arena = Arena(Stair(build_folder() / "bin" / "stair"), args.device, Path(scratch), tuning)
        process = multiprocessing.get_context("fork").Process(target=hold, args=(contest, arena))
        process.start()
        process.join(seconds)
        ending = f"did not end in {seconds} s" if process.exitcode is None else f"ended with {process.exitcode}"
        process.kill()
        process.join()
        result = arena.scratch / "result.json"
        return {"name": name, **(json.loads(result.read_text()) if result.exists() else {"failure": f"It {ending}."})}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("group", choices=groups.SUMMARIES)
    parser.add_argument("--device", default="cuda", help="`emu` rehearses at tiny sizes, and times nothing")
    parser.add_argument("--only", default="", metavar="REGEX", help="hold only the contests whose names match")
    parser.add_argument("--tune", type=Path, metavar="DIR", help="run `stair tune` first, and keep its files here")
    parser.add_argument("--results", type=Path, metavar="FILE", help="add a line of JSON as each contest ends")
    args = parser.parse_args()
    tiny = args.device.startswith("emu")
    if args.group in groups.KERNELS:
        contests = getattr(kernels, args.group)(tiny)
    else:
        contests = networks.network(*groups.NETWORKS[args.group])
    if not (chosen := [name for name in contests if re.search(args.only, name)]):
        parser.error(f"no contest matches '{args.only}'; there are: {'; '.join(contests)}")
    if args.tune:
        args.tune.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in chosen:
        print(name, flush=True)
        result = hold_apart(name, contests[name], args)
        if isinstance(row := result.get("row"), dict):
            rows.append(Row(**row))
        else:
            print(result["failure"], flush=True)
        if args.results:
            with args.results.open("a") as results:
                results.write(json.dumps(result) + "\n")
    print(f"\n{targets(rows, 'Fastest peer')}")
    return len(rows) != len(chosen)


if __name__ == "__main__":
    sys.exit(main())
