"""The ways in which two programs list the joints of one body."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, reduce
from itertools import combinations, permutations, product

import numpy as np

from tail_dist.faults.fault import as_tuple

Order = tuple[int, ...]
Tree = tuple[int, ...]
"""The parent of each joint, and −1 for one on the base."""


@cache
def usual_orders(count: int, tree: Tree | None = None) -> dict[Order, str]:
    """With the name of each. Without the body's own tree, those of all common bodies."""
    found = {tuple(range(count))[::-1]: "in reverse order"}
    for parents in [tree] if tree else _common_trees(count):
        listings = {
            "listed with their limbs exchanged": list(range(count)),
            "listed breadth-first, not limb by limb": _breadth_first(parents),
            "listed limb by limb, not breadth-first": _below(parents, -1),
        }
        for (name, listing), exchange in product(listings.items(), _exchanges(parents)):
            found.setdefault(as_tuple(exchange[listing]), name)
    return {order: name for order, name in found.items() if order != tuple(range(count))}


def partial_exchanges(tree: Tree) -> Iterator[np.ndarray]:
    """Each permutation that exchanges a run of joints between two like limbs."""
    for limbs in _like_limbs(tree):
        runs = combinations(range(limbs.shape[1] + 1), 2)
        for pair, (start, end) in product(combinations(limbs, 2), runs):
            exchange, joints = np.arange(len(tree)), np.array(pair)[:, start:end]
            exchange[joints] = joints[::-1]
            yield exchange


def _children(tree: Tree, joint: int) -> list[int]:
    return [child for child, parent in enumerate(tree) if parent == joint]


def _below(tree: Tree, joint: int) -> list[int]:
    """Its descendants, depth-first."""
    return [each for child in _children(tree, joint) for each in (child, *_below(tree, child))]


def _breadth_first(tree: Tree) -> list[int]:
    joints = _children(tree, -1)
    for joint in joints:
        joints += _children(tree, joint)
    return joints


def _like_limbs(tree: Tree) -> list[np.ndarray]:
    """The two largest sets of them, each (limbs, joints)."""
    alike = defaultdict(list)
    for joint, parent in enumerate(tree):
        limb = [joint, *_below(tree, joint)]
        alike[parent, len(limb)].append(limb)
    return sorted((np.array(own) for own in alike.values() if own[1:]), key=np.size)[-2:]


def _exchanges(tree: Tree) -> list[np.ndarray]:
    """The permutations among like limbs."""
    same, choices = np.arange(len(tree)), list[list[np.ndarray]]()
    for limbs in _like_limbs(tree):
        each = np.arange(len(limbs))
        # Of many limbs, only neighbours change sides.
        ways = permutations(each) if len(limbs) <= 4 else [each, each ^ (1 - len(limbs) % 2)]
        choices.append([])
        for way in ways:
            choices[-1].append(exchange := same.copy())
            exchange[limbs] = limbs[list(way)]
    return [reduce(np.take, chosen, same) for chosen in product(*choices)]


def _common_trees(count: int) -> Iterator[Tree]:
    """Bodies of like legs, and humanoids, each listed limb by limb and breadth-first."""
    bodies = [
        [(count // legs, -1)] * legs
        for legs in range(2, 7)
        if count % legs == 0 and (legs == 2 or count > legs)
    ]
    for leg, trunk in product(range(4, 8), range(4)):
        arm, odd = divmod(count - 2 * leg - trunk, 2)
        if not odd and 0 <= arm <= 9 and (arm or trunk):
            chest = 2 * leg + trunk - 1 if trunk else -1
            bodies.append([(leg, -1), (leg, -1), (trunk, -1), (arm, chest), (arm, chest)])
    for limbs in bodies:
        tree: list[int] = []
        for length, root in limbs:
            tree += [root, *range(len(tree), count)][:length]
        yield tuple(tree)
        listing = _breadth_first(tuple(tree))
        yield tuple(listing.index(tree[at]) if tree[at] >= 0 else -1 for at in listing)
