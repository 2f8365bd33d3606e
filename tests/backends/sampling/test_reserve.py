import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from epsilond_backends.sampling.reserve import Reserve


def counting_reserve():
    numbers = itertools.count()
    return Reserve(lambda count: np.array([next(numbers) for _ in range(count)]))


def test_no_draw_is_handed_out_twice():
    reserve = counting_reserve()
    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(lambda _: [reserve.take() for _ in range(5000)], range(4))
    assert len(set(itertools.chain(*batches))) == 20_000


def test_another_process_discards_the_draws_that_it_inherited(monkeypatch):
    reserve = counting_reserve()
    last_of_first_batch = reserve.take()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert reserve.take() > last_of_first_batch
