"""Jobs for a server's pool, in a module that its processes can import."""

import gc
import weakref

_left = weakref.WeakSet()


class Cycle:
    def __init__(self):
        self.itself = self


def leave_a_cycle(database, progress):
    """An old one, as a cache's eviction leaves."""
    _left.add(cycle := Cycle())
    gc.collect()
    del cycle
    return is_cycle_freed(database, progress)


def is_cycle_freed(database, progress):
    return not _left
