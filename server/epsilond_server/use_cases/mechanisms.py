"""Calibrates mechanisms, and remembers the result."""

from epsilond.errors import EpsilondError, Internal
from epsilond.values import arrays
from epsilond.values.arrays import Vector
from epsilond.values.mechanisms import Mechanism
from epsilond_backends.mechanisms.interface import MechanismBackend, Noise
from epsilond_server.registry import Catalog, check_options

_MOST_REMEMBERED = 1024


class Mechanisms:
    def __init__(self, backends: Catalog[MechanismBackend]) -> None:
        self._backends = backends
        self._calibrated: dict[Mechanism, Noise] = {}

    def is_calibrated(self, mechanism: Mechanism) -> bool:
        return mechanism in self._calibrated

    def calibrate(self, mechanism: Mechanism) -> Noise:
        if (noise := self._calibrated.get(mechanism)) is not None:
            return noise
        try:
            backend = self._backends.get(mechanism.backend, field="backend")
            check_options(mechanism.options, backend.option_names, field="options")
            noise = backend.calibrate(mechanism)
        except EpsilondError as error:
            error.add_parent("mechanism")
            raise
        if len(self._calibrated) >= _MOST_REMEMBERED:
            self._calibrated.clear()
        self._calibrated[mechanism] = noise
        return noise


def add_noise(noise: Noise, values: Vector) -> Vector:
    """Noise of the vector's own kind. The backend's answer is checked before it can leave."""
    noised = noise.add_ints(values) if arrays.is_integer(values) else noise.add_floats(values)
    if noised.dtype != values.dtype or noised.shape != values.shape:
        raise Internal("the mechanism's backend returned a vector of the wrong type or length")
    return noised
