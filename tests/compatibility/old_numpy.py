"""Importing this gives `NDArray` the form that it had before NumPy 2.5.

The SDK of 0.1.0 cannot look through the type alias that it has become, and fails on any array.
That is a fault of the release which no server can mend. With the old form, the release's own code
runs on every Python, and the tests still show whether today's server speaks to it.
"""

import typing

import numpy as np
import numpy.typing

if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
    numpy.typing.NDArray = np.ndarray[tuple[typing.Any, ...], np.dtype[typing.TypeVar("Scalar")]]
