"""Compares batchloom with TensorFlow and MXNet on seeded random cases. Exits with 1 unless all agree."""

import argparse
import contextlib
import random
import sys

from benchmarks.conformance import pipelines, samplers
from benchmarks.harness.environments import OWN
from benchmarks.harness.remote import MissingError, Remote, RemoteError

SHOWN = 5


def differences(subject, cases):
    with contextlib.closing(Remote(OWN)) as own, contextlib.closing(Remote(subject.ENVIRONMENT)) as peer:
        for case in cases:
            expected = peer.call(subject.reference, case)
            try:
                actual = own.call(subject.ours, case)
            except RemoteError as error:
                actual = error
            if actual != expected:
                yield f"{case}\n  {subject.ENVIRONMENT}: {expected}\n  batchloom: {actual}"


def agrees(subject, count, seed):
    rng = random.Random(seed)
    try:
        found = list(differences(subject, [subject.draw(rng) for _ in range(count)]))
    except MissingError:
        print(f"{subject.ENVIRONMENT}: missing, so nothing was compared")
        return False
    print(*found[:SHOWN], f"{subject.ENVIRONMENT}: {count - len(found)} of {count} cases agree", sep="\n")
    return not found


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.conformance", description=__doc__)
    parser.add_argument("--cases", type=int, default=500, help="cases for each library (default: 500)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.cases < 1:
        parser.error("--cases must be at least 1")
    verdicts = [agrees(subject, options.cases, options.seed) for subject in (pipelines, samplers)]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
