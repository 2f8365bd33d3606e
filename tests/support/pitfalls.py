"""Asks a server what a row of accounting_pitfalls.json asks, for the tests and the benchmark."""

from collections.abc import Mapping
from typing import Any

from epsilond import Client, events

RUN = ("noise_multiplier", "sampling_probability", "steps")
SCHEDULE = ("number_of_examples", "batch_size", "num_epochs")


def pick(case: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: case[name] for name in names if name in case}


def answer_to(dp: Client, case: Mapping[str, Any]) -> float:
    match case["op"]:
        case "epsilon" | "epsilon_at_orders":
            event = events.dp_sgd(**pick(case, *RUN))
        case "randomized_response":
            once = events.RandomizedResponse(**pick(case, "noise_parameter", "num_buckets"))
            event = events.Repeated(once, case["count"])
        case "noise_schedule":
            step = pick(case, "sampling_probability")
            noises = [events.Gaussian(hundredths / 100) for hundredths in range(100, 200)]
            event = events.Composed([events.PoissonSampled(noise, **step) for noise in noises])
        case "calibrate_noise":
            found = dp.accounting.calibrate_noise(**pick(case, "epsilon", "delta", *RUN))
            assert found.epsilon <= case["epsilon"]
            return found.noise_multiplier
        case "steps":
            schedule = pick(case, *SCHEDULE)
            return dp.accounting.dp_sgd_statement(**schedule, noise_multiplier=1, delta=1e-5).steps
    return dp.accounting.epsilon(event, **pick(case, "delta", "orders", "adjacency")).epsilon
