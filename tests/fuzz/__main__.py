"""Fuzz the parsers with atheris: python -m tests.fuzz [--seconds N] [TARGET ...]

An input that breaks one is saved in the current folder, as crash-* or timeout-*.
"""

import argparse
import inspect
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("targets", nargs="*", metavar="TARGET")
parser.add_argument("--seconds", type=int, default=60, help="for each target (default 60)")
parser.add_argument("--corpus", help=argparse.SUPPRESS)
options = parser.parse_args()

if options.corpus:
    target = TARGETS[options.targets[0]]
    # Instrumenting the whole gateway would take longer than a short run.
    for name, module in list(sys.modules.items()):
        if name.removeprefix("agent_reach.").startswith(target.modules) and name.startswith("agent_reach."):
            own = [each for each in vars(module).values() if getattr(each, "__module__", None) == name]
            members = [member for each in own if inspect.isclass(each) for member in vars(each).values()]
            for function in filter(inspect.isfunction, own + members):
                atheris.instrument_func(function)
    limits = [f"-max_total_time={options.seconds}", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], options.corpus, *limits], target.run)
    atheris.Fuzz()

if unknown := set(options.targets) - TARGETS.keys():
    parser.error(f"No target is called {min(unknown)}. There are: {', '.join(TARGETS)}.")
failed = False
# Each has a process of its own, which libFuzzer ends.
for name in options.targets or TARGETS:
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(TARGETS[name].seeds):
            Path(corpus, str(number)).write_bytes(seed)
        command = [
            sys.executable,
            "-m",
            __package__,
            name,
            f"--seconds={options.seconds}",
            f"--corpus={corpus}",
        ]
        ended = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    runs = ended.stdout.partition("number_of_executed_units:")[2].split()[:1]
    print(f"{name}: {''.join(runs)} runs, {'FAILED' if ended.returncode else 'no finding'}", flush=True)
    if ended.returncode:
        print(ended.stdout[-3000:])
        failed = True
sys.exit(failed)
