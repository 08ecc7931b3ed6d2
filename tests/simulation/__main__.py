"""The deterministic simulation: `make simulate`, or `python -m tests.simulation --help`."""

import argparse
import atexit
import gc
import os
import sys
from collections import Counter
from contextlib import closing
from time import perf_counter

from tests.simulation import clock
from tests.simulation.weather import FAULTS


def _options(breakages):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--calls", type=int, default=1_000_000, help="in all (default: %(default)s)")
    parser.add_argument("--calls-per-seed", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="the first one (default: %(default)s)")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="default: one for each core")
    parser.add_argument(
        "--fault",
        action="append",
        choices=FAULTS,
        metavar="NAME",
        help=f"only these, and not each seed's own choice, of: {'; '.join(FAULTS)}",
    )
    parser.add_argument("--break", dest="breakage", choices=breakages, help="break the gateway on purpose")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first seed that fails")
    options = parser.parse_args()
    if min(options.calls, options.calls_per_seed, options.processes) < 1:
        parser.error("--calls, --calls-per-seed and --processes must be at least 1")
    return options


def _report(result, options, per_seed):
    again = [f"--seed {result.seed} --calls {per_seed} --calls-per-seed {per_seed}"]
    again += [f'--fault "{name}"' for name in options.fault or ()]
    again += [f"--break {options.breakage}"] if options.breakage else []
    print(f"Seed {result.seed} failed. To repeat it: python -m tests.simulation {' '.join(again)}")
    for check, times, name, what, story in result.violations:
        print(f"[{check}] {name or 'the gateway'}: {what} ({times} in all)", *story, "", sep="\n")


def main():
    # The seeds run in forks, so this process keeps nearly all that it makes.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    clock.take_over()
    from tests.simulation.breakages import BREAKAGES
    from tests.simulation.runs import run_seeds

    options = _options(BREAKAGES)
    if options.breakage:
        BREAKAGES[options.breakage]()
    per_seed = min(options.calls_per_seed, options.calls)
    seeds = range(options.seed, options.seed - (-options.calls // per_seed))
    start, digest, faults, calls, failed = perf_counter(), 0, Counter(), 0, 0
    with closing(run_seeds(seeds, per_seed, options.fault, options.processes)) as results:
        for done, result in enumerate(results, 1):
            digest ^= int(result.digest, 16)
            faults.update(result.faults)
            calls += result.calls
            if result.violations:
                failed += 1
                _report(result, options, per_seed)
                if not options.keep_going:
                    break
            if done % 25 == 0:
                print(f"{calls:,} calls so far", flush=True)
    for name in FAULTS:
        print(f"{faults[name]:9,}  {name}")
    print(f"{calls:,} calls on {done} seeds in {perf_counter() - start:.0f} s. History: {digest:016x}")
    print(f"Seeds that broke a check: {failed}" if failed else "No check was broken.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
