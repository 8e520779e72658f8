"""What the Python drivers' scenarios share."""

import os
import sys
from contextlib import contextmanager

# More runs than any driver needs before it prepares a statement.
WARM_UP = 8
ROWS = [(number, f"name {number}") for number in range(5000)]

_scenarios = {}


def scenario(function):
    _scenarios[function.__name__] = function
    return function


def main(title, run):
    if len(sys.argv) == 1:
        print(title, *_scenarios, sep="\n")
    else:
        run(_scenarios[sys.argv[1]])


class Tour:
    """Counts rounds until every backend has been visited after the warm-up."""

    def __init__(self):
        self._round = 0
        self._backends = set()

    def __iter__(self):
        while len(self._backends) < int(os.environ["BACKENDS"]):
            self._round += 1
            yield self._round

    def visit(self, backend):
        if self._round > WARM_UP:
            self._backends.add(backend)


@contextmanager
def fails_with(sqlstate):
    try:
        yield
    except Exception as error:
        if getattr(error, "sqlstate", None) != sqlstate:
            raise
    else:
        raise AssertionError(f"expected the error {sqlstate}")


def expect(actual, expected):
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.500}, got {actual!r:.500}")
