"""Makes test models and prints their folders, each ready for `stair test`."""

import argparse
from pathlib import Path

from tests.cases.model import write
from tests.cases.pitfalls import PITFALLS
from tests.cases.zoo.cache import EXPORTERS, NAMES, Export


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.cases", description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)
    kinds.add_parser("pitfalls", help="write the pitfalls into a folder").add_argument("out", type=Path)
    zoo = kinds.add_parser("zoo", help="export networks into the cache")
    zoo.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(NAMES)}")
    zoo.add_argument("--exporter", choices=EXPORTERS, action="append", help="may be repeated; default: dynamo")
    zoo.add_argument("--dtype", choices=["f32", "f16"], default="f32")
    zoo.add_argument("--size", choices=["tiny", "full"], default="tiny")
    args = parser.parse_args()
    if args.kind == "pitfalls":
        for name, build in PITFALLS.items():
            print(write(build(), args.out / name))
        return
    if unknown := sorted(set(args.names) - set(NAMES)):
        parser.error(f"no network is named {', '.join(unknown)}; there are {', '.join(NAMES)}")
    for name in args.names or NAMES:
        for exporter in args.exporter or ["dynamo"]:
            print(Export(name, exporter, args.dtype, args.size).folder(), flush=True)


if __name__ == "__main__":
    main()
