"""Runs random graphs, and writes a shrunk model for each that fails. After `--` may come `--set KEY=VALUE`."""

import argparse
import multiprocessing
import os
import re
import shutil
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from tests.cases.model import write
from tests.harness.command import build_folder
from tests.random.check import LOWERINGS, Failure, compile_options, find_failure
from tests.random.generate import generate
from tests.random.graph import Graph
from tests.random.library import Libraries
from tests.random.shrink import shrink


@cache
def libraries() -> Libraries:
    """One for each process."""
    return Libraries(build_folder())


def kind_of(failure: Failure) -> str:
    """Errors that differ only in their numbers are one kind. Wrong answers cannot be told apart before shrinking."""
    detail = "" if failure.stage == "compare" else re.sub(r"(?<!exited with )\d+", "N", failure.message)
    return f"{failure.lowering} {failure.stage} {' '.join(detail.split())[:200]}"


def try_seed(args: argparse.Namespace, seed: int) -> tuple[int, Failure | None]:
    return seed, find_failure(libraries(), generate(seed, args.steps), args.lowering or tuple(LOWERINGS), args.options)


def report(args: argparse.Namespace, seed: int, failure: Failure) -> str:
    def fails(graph: Graph) -> Failure | None:
        found = find_failure(libraries(), graph, [failure.lowering], args.options)
        return found if found and found.stage == failure.stage else None

    graph = shrink(generate(seed, args.steps), lambda candidate: fails(candidate) is not None)
    folder = args.out / str(seed)
    shutil.rmtree(folder, ignore_errors=True)
    case = graph.to_case(graph.evaluate())
    (write(case, folder) / "model.onnx").write_bytes(graph.to_model(case).SerializeToString())
    command = ["stair test", str(folder), *compile_options(graph, failure.lowering), *args.options, "--check"]
    text = f"seed {seed}: {(fails(graph) or failure).message}\n  {graph}\n  {' '.join(command)}\n"
    (folder / "report.txt").write_text(text)
    return text


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.random", description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, action="append", help="run these seeds instead")
    parser.add_argument("--lowering", choices=LOWERINGS, action="append", help="run only this one")
    parser.add_argument("--steps", type=int, default=6, help="the most steps in a graph; a step is a few nodes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--shrink", type=int, default=3, metavar="N", help="how many failures of each kind to shrink")
    parser.add_argument("--out", type=Path, default=build_folder() / "random", help="where shrunk models go")
    parser.add_argument("options", nargs="*")
    args = parser.parse_args()
    seeds = args.seed or range(args.first, args.first + args.count)

    start, kinds = time.monotonic(), Counter[str]()
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(try_seed, args), seeds, chunksize=10)
        for done, (seed, failure) in enumerate(results, 1):
            if failure:
                kind = kind_of(failure)
                kinds[kind] += 1
                print(report(args, seed, failure) if kinds[kind] <= args.shrink else f"seed {seed}: {kind}", flush=True)
            if done % 500 == 0:
                print(f"{done} graphs, {kinds.total()} failed, {time.monotonic() - start:.0f} s", flush=True)
    for kind, count in kinds.most_common():
        print(f"{count:6} {kind}")
    print(f"{len(seeds) - kinds.total()} passed, {kinds.total()} failed")
    return 1 if kinds else 0
