"""The calls that deploy/check-image makes to the image. They load each library that it ships."""

import os

from epsilond import Client, Laplace, events

with Client() as dp:
    noisy = dp.noise.add_ints(
        [1000], Laplace(epsilon=1.0, l0_sensitivity=1, linf_sensitivity=1)
    ).values[0]
    print(f"uid {os.getuid()} sent 1000 and got {noisy}")
    assert abs(noisy - 1000) <= 22  # Fails by chance with probability e^-22.
    run = events.dp_sgd(noise_multiplier=1.1, sampling_probability=0.01, steps=1000)
    for accountant in ("tight", "rdp", "pld"):
        epsilon = dp.accounting.epsilon(run, delta=1e-5, accountant=accountant).epsilon
        print(f"{accountant}: epsilon {epsilon:.3f}")
        assert 1.5 < epsilon < 1.8
