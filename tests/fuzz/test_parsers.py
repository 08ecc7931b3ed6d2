import re
from random import Random

import pytest

from tests.fuzz.targets import MANIFEST, TARGETS, load_manifest

ODD = rb'null true 0 -1 1e999 [] {} [[]] "" "\ud800" {"a":1} & * : , " \ ` @'.split()
ODD += [b"\n", b"\r", b"\x00", b"\xff", b"[" * 2000, b"9" * 5000, b"@|" * 2000]


def mutated(rng, seed):
    parts = re.findall(rb'"[^"\n]*"|\w+|.', seed, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(parts))
        parts[at] = rng.choice([b"", rng.choice(parts), rng.choice(ODD), parts[at] + rng.choice(ODD)])
    return b"".join(parts)


def test_the_manifest_that_is_mutated_is_a_good_one():
    assert len(load_manifest(MANIFEST.decode(), "a.yaml").actions) == 2


@pytest.mark.filterwarnings("ignore:deprecated string literal syntax")
@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_read_or_refused(name):
    rng, (run, seeds, _) = Random(name), TARGETS[name]
    for _ in range(150 if name == "manifest" else 1000):
        run(mutated(rng, rng.choice(seeds)))
