"""Running seeds, each in a fork of one prepared process, so that none can influence another."""

import gc
import logging
import multiprocessing
import random
import sys
from collections import deque
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog

from tests.simulation.clock import Clock, Loop, scheduler
from tests.simulation.gateway import set_up
from tests.simulation.store import SimulatedDatabase, Store
from tests.simulation.weather import Weather
from tests.simulation.world import World

_ENTRY_POINT = "[agent_reach.connector_kinds]\nsimulated = tests.simulation.system:KIND\n"


def run_seeds(seeds, calls, faults, processes):
    """Yields each result as its run ends."""
    forks, waiting, running = multiprocessing.get_context("fork"), deque(seeds), {}
    with TemporaryDirectory() as folder:
        store = _prepare(Path(folder))
        try:
            while waiting or running:
                while waiting and len(running) < processes:
                    seed, (ours, theirs) = waiting.popleft(), forks.Pipe(duplex=False)
                    work = (theirs, seed, store, folder, calls, faults)
                    running[ours] = forks.Process(target=_run, args=work, name=f"seed {seed}")
                    running[ours].start()
                    theirs.close()
                for pipe in wait(running):
                    try:
                        yield pipe.recv()
                    except EOFError:
                        raise RuntimeError(f"the simulation itself failed, on {running[pipe].name}") from None
                    running.pop(pipe).join()
        finally:
            for process in running.values():
                process.kill()
                process.join()


def _prepare(folder):
    # The kind is installed as any plug-in's is.
    package = folder / "simulated-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: simulated\nVersion: 1\n")
    (package / "entry_points.txt").write_text(_ENTRY_POINT)
    sys.path.append(str(folder))
    random.seed(0)
    store, loop = Store(), Loop(Clock(), print)
    scheduler.run(set_up(SimulatedDatabase(store, Weather(random.Random(0), ()), loop)), loop)
    return store


def _run(pipe, seed, store, parent_folder, calls, faults):
    # A collection would run `finally` blocks at moments that no seed decides.
    gc.disable()
    with TemporaryDirectory(dir=parent_folder) as folder:
        world = World(seed, store, Path(folder), faults)
        _watch_log(world.checker)
        pipe.send(world.run(calls))


def _watch_log(checker):
    def read(logger, level, event):
        if error := event.get("exc_info"):
            checker.crashed(event["event"], sys.exception() if error is True else error)
        raise structlog.DropEvent

    structlog.configure([read], wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
