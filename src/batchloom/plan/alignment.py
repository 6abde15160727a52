"""Datasets side by side that a user expects to stay in step, and that would not."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from batchloom.plan.facts import By, Gives
from batchloom.plan.graph import given_seeds, judged, nodes, seeded
from batchloom.plan.node import Node

LINES = "lines"
"""The cause of a text file's pairing. The effect is how many lines it leaves out, and a checksum of which."""
FIX = "zip() first and {}() the pairs, or give them different seeds if their rows are unrelated"


def check_aligned(plans: Sequence[Node]) -> None:
    for first, second in combinations(plans, 2):
        _check_draws(first, second)
        (lines, steps), (other_lines, other_steps) = _pairings(first), _pairings(second)
        if [step.facts.pairing.cause for step in steps] != [step.facts.pairing.cause for step in other_steps]:
            continue
        for one, other in zip(steps, other_steps, strict=True):
            lengths = {length for each in (one, other) if isinstance(length := each.parent.length(), int)}
            if one.facts.pairing != other.facts.pairing and len(lengths) < 2:
                raise ValueError(
                    f"zip() of two datasets that {one.kind}() with one seed would pair the wrong rows: their orders "
                    f"differ, as when one is a stream or a file past its budget. {FIX.format(one.kind)}."
                )
        if any(By.SEED in each.facts.order and each.seed is None for each in {*seeded(first)} ^ {*seeded(second)}):
            continue  # orders that are unrelated
        for one, own, other, others in ((first, lines, second, other_lines), (second, other_lines, first, lines)):
            blanks, length = sum(count for count, _ in own), one.length()
            spare = count - length if isinstance(length, int) and isinstance(count := other.length(), int) else None
            differ = own != others and (spare != 0 or any(count for count, _ in others))
            if blanks and (differ if others else spare == blanks):
                raise ValueError(
                    f"zip() would pair the wrong rows: a text has blank lines left out ({blanks:,} in all) where "
                    "the other dataset has rows. Read it with keep_blank=True, and filter() the pairs."
                )


def _pairings(plan: Node) -> tuple[list[Any], list[Any]]:
    """What its texts leave out, and its nodes that reorder by a seed."""
    paired = [(each, pairing) for each in nodes(plan) if (pairing := each.facts.pairing) is not None]
    lines = [pairing.effect for _, pairing in paired if pairing.cause == LINES]
    return lines, [each for each, pairing in paired if pairing.cause != LINES]


def _check_draws(first: Node, second: Node) -> None:
    each: Any
    for each in (judged(first) | judged(second)) & set(nodes(first)) & set(nodes(second)):
        if each.facts.gives is Gives.DRAWN and each.seed is None:
            raise ValueError(
                f"zip() gives each use of {each.kind}() draws of its own, so the stage that goes by them, such as a "
                f"filter, would keep other rows on each side. Pass {each.kind}(seed=...), or zip() first."
            )
    ours, theirs = Counter(given_seeds(first)), Counter(given_seeds(second))
    for kind, seed in ours.keys() & theirs.keys():
        if ours[kind, seed] != theirs[kind, seed]:
            raise ValueError(
                f"zip() cannot tell which {kind}(seed={seed}) of one dataset should draw as which of the other, since "
                "their numbers differ. Give those that must agree a seed that no other stage has."
            )
