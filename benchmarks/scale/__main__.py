"""Search time against the size of a real collection, on one thread: `python -m benchmarks.scale [STEP]`.

`run` makes whatever is missing, times it all, and saves the results. The costly steps are cached, and can be
run beforehand, side by side:

    build      latefold's indexes: 8-bit at every size, and 4-bit at the largest
    grow       an index of --grown passages, by adds of 1,000
    truth      the right answers at every size, from the 8-bit indexes
    baseline   the indexes of --baseline, at the largest size and at about a tenth of it
    faiss      FAISS's indexes at those two sizes
    tune       the probes and candidates with which those reach a recall of 0.945

`report` prints the saved results again, `plot` draws them, and `database` measures --store at every size.
"""

import argparse
import json
from itertools import product
from pathlib import Path

from .. import datasets
from ..collection import CACHE
from ..measure import table
from . import database, timing
from .builds import Builds
from .report import report, tenth
from .workers import worker

STEPS = ("run", "build", "grow", "truth", "baseline", "faiss", "tune", "report", "plot", "database")
HIGH = 0.99


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("step", nargs="?", choices=STEPS, default="run", metavar="STEP")
    add("--source", default="wikipedia", help="a folder in BEIR's layout (default: wikipedia)")
    add("--sizes", nargs="+", type=int, help="default: 40,000, a tenth, about a third, and the whole")
    add("--half", choices=("first", "second"), default="second", help="of the queries; tune on the first")
    add("--queries", type=int, default=300, help="at most this many of that half (default: 300)")
    add("--bits", nargs="+", type=int, choices=(8, 4), default=[8, 4], help="default: both")
    add("--grown", type=int, metavar="SIZE", help="also measure an index grown to this size")
    add("--baseline", type=lambda path: Path(path).resolve(), help="the src folder of another version")
    add("--faiss", nargs="*", default=["RaBitQfs", "IVF256,RaBitQfs"], help="factory strings, or none")
    add(
        "--k-sim",
        nargs="+",
        type=int,
        default=[1, 2],
        help="of the encodings that FAISS tries (default: 1 2)",
    )
    add("--rounds", type=int, default=3, help="of timing, of which the best counts (default: 3)")
    add("--no-cold", action="store_true", help="do not measure with the page cache dropped")
    add("--force", action="store_true", help="with build, grow, baseline or faiss: make those again")
    add("--store", default="pgvector", help="a module in benchmarks/recipes (default: pgvector)")
    add("--results", type=Path, default=CACHE / "scale" / "results.json", help="default: in the cache")
    add("--picture", type=Path, default=Path("docs/images/scale.png"), help="default: %(default)s")
    args = parser.parse_args()
    if args.baseline and not (args.baseline / "latefold" / "__init__.py").is_file():
        parser.error(f"{args.baseline} has no latefold package: give the src folder of a checkout")
    if args.step in ("baseline", "faiss") and not getattr(args, args.step):
        parser.error(f"this step needs --{args.step}")
    if args.step == "grow" and not args.grown:
        parser.error("this step needs --grown")
    if args.force and args.step not in ("build", "grow", "baseline", "faiss"):
        parser.error("--force needs the step to do again: build, grow, baseline or faiss")
    if args.step not in ("report", "plot"):
        try:
            whole = datasets.size(args.source)
        except ValueError as error:
            parser.error(str(error))
        usual = [min(40_000, whole), round(whole / 10), round(whole / 10**0.5), whole]
        args.sizes = sorted({*(args.sizes or usual), *filter(None, [args.grown])})
        if not 100 <= args.sizes[0] <= args.sizes[-1] <= whole:
            parser.error(f"sizes must be from 100 to {whole:,}, the passages in {args.source}")
    return args


def run(args: argparse.Namespace, sizes: dict[int, Builds], compared: list[Builds]) -> dict:
    whole = compared[-1]
    with worker() as ours, worker(args.baseline) as baseline, worker() as faiss:
        entrants = [timing.ours("latefold", ours, each, each.ours()) for each in sizes.values()]
        entrants.append(timing.ours("latefold", ours, whole, whole.ours(), recall=HIGH))
        for options in [{}, {"recall": HIGH}] if 4 in args.bits else []:
            entrants.append(timing.ours("`token_bits=4`", ours, whole, whole.ours(4), **options))
        if grown := sizes.get(args.grown):
            entrants.append(timing.ours("grown by adds of 1,000", ours, grown, grown.grown()))
        for each in compared:
            if args.baseline:
                entrants.append(timing.ours("baseline", baseline, each, each.baseline(args.baseline)))
            if args.faiss:
                entrants += timing.faiss(faiss, each, args.k_sim, args.faiss)
        points = timing.race(entrants, args.rounds)
    # The largest of the other indexes is the likeliest to search with the same kernels.
    cold = [
        timing.from_disk(each, next((other for other in reversed(sizes.values()) if other is not each), None))
        for each in ([] if args.no_cold else sizes.values())
    ]
    about = {"source": Path(args.source).name, "half": args.half, "queries": len(whole.queries)}
    return about | {"points": points, "cold": cold}


def measure(args: argparse.Namespace) -> None:
    sizes = {size: Builds(args.source, size, args.half, args.queries, args.force) for size in args.sizes}
    compared = [sizes[size] for size in sorted({tenth(args.sizes), args.sizes[-1]})]
    match args.step:
        case "run":
            results = run(args, sizes, compared)
            args.results.write_text(json.dumps(results, indent=1), encoding="utf-8")
            print(report(results))
        case "build":
            for each in sizes.values() if 8 in args.bits else []:
                each.ours()
            if 4 in args.bits:
                compared[-1].ours(4)
        case "grow":
            sizes[args.grown].grown()
        case "truth":
            for each in sizes.values():
                each.truth()
        case "baseline":
            for each in compared:
                each.baseline(args.baseline)
        case "faiss" | "tune":
            for each, k_sim in product(compared, args.k_sim):
                folder = each.faiss(k_sim, args.faiss)
                if args.step == "tune":
                    print(*each.pipelines(k_sim, folder), sep="\n")
        case "database":
            rows = [row for each in sizes.values() for row in database.rows(args.store, each, args.baseline)]
            header = ["Passages", "Version", "MB", "ms to add a passage", "Recall@10", "ms a query"]
            print(table(f"{args.store}, default settings", header, rows))


def main() -> None:
    args = parse()
    if args.step == "report":
        print(report(json.loads(args.results.read_text(encoding="utf-8"))))
    elif args.step == "plot":
        from .plot import plot

        plot(json.loads(args.results.read_text(encoding="utf-8")), args.picture)
    else:
        measure(args)


if __name__ == "__main__":
    main()
