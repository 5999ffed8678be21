"""Runs ONNX's backend tests, or those whose names match, and prints each one that does not pass."""

import argparse
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.conformance import run

BATCH = 50


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="REGEX", help="such as `gridsample` or `^real/`")
    parser.add_argument("--update", action="store_true", help="rewrite these cases' part of passing.txt")
    parser.add_argument("--unlisted", action="store_true", help="leave out the cases of passing.txt")
    parser.add_argument("--full", action="store_true", help="with ptxas, the emulator's checks and the nine networks")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    passing = run.read_passing()
    names = [
        name
        for name in (run.CASES if args.full or args.patterns else run.SMALL_CASES)
        if re.search("|".join(args.patterns), name) and not (args.unlisted and name in passing)
    ]
    if not names:
        parser.error("no case matches")
    results = {}
    with ThreadPoolExecutor(args.jobs) as pool:
        batches = [names[first : first + BATCH] for first in range(0, len(names), BATCH)]
        for batch in pool.map(partial(run.run_cases, options=run.THOROUGH if args.full else run.QUICK), batches):
            results |= batch
            for name, result in batch.items():
                if result.verdict != run.Verdict.PASSED:
                    print(f"{name}: {result.verdict}: {result.detail}", flush=True)
    passed = {name for name, result in results.items() if result.verdict == run.Verdict.PASSED}
    print(", ".join(f"{count} {verdict}" for verdict, count in Counter(r.verdict for r in results.values()).items()))
    if args.update:
        for name in sorted(passing & set(names) - passed):
            print(f"no longer listed: {name}")
        passing = passing - set(names) | passed
        run.PASSING.write_text("".join(f"{name}\n" for name in sorted(passing)))
    elif passed - passing:
        print(f"{len(passed - passing)} pass and are not listed; --update lists them")
    faults = run.faults(results, passing, run.read_rounding())
    print("".join(f"FAULT {fault}\n" for fault in faults), end="")
    return 1 if faults else 0


if __name__ == "__main__":
    raise SystemExit(main())
