"""A Laplace mechanism that waits or fails on cue."""

import logging
import tempfile
import threading
import time
import warnings
from dataclasses import replace
from pathlib import Path

from epsilond import Mechanism
from epsilond_backends.mechanisms.laplace import LaplaceBackend


def cued(**options):
    return Mechanism(
        backend="cued", epsilon=1, l0_sensitivity=1, linf_sensitivity=1, options=options
    )


class Barrier:
    """Holds every draw of `mechanism` inside the server until it is opened."""

    def __init__(self, parent):
        self._folder = Path(tempfile.mkdtemp(dir=parent))
        self.mechanism = cued(wait_in=str(self._folder))

    def draws(self):
        return len(list(self._folder.glob("draw*")))

    def open(self):
        (self._folder / "open").touch()


class Cued(LaplaceBackend):
    option_names = frozenset({"wait_in", "fail"})

    def calibrate(self, mechanism):
        noise = super().calibrate(replace(mechanism, options={}))
        noise.add_floats = _after_cue(mechanism.options, noise.add_floats)
        noise.add_ints = _after_cue(mechanism.options, noise.add_ints)
        return noise


def _after_cue(options, add):
    def add_later(values):
        if folder := options.get("wait_in"):
            tempfile.mkdtemp(prefix="draw", dir=folder)
            while not Path(folder, "open").exists():
                time.sleep(0.01)
        if "fail" in options:
            _fail_carelessly(repr(values.tolist()))
        return add(values)

    return add_later


def _fail_carelessly(secret):
    """Every usual way for a value to slip out of a library."""

    def fail():
        raise ValueError(secret)

    warnings.warn(secret, stacklevel=1)
    logging.getLogger("library").debug("given %s", secret)
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    try:
        fail()
    except ValueError:
        logging.getLogger("library").exception("it failed")
        raise
