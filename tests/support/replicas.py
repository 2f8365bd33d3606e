"""Servers over one ledger that can be killed, and clients that note every answer they see."""

import itertools
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

from epsilond import Client, Laplace
from epsilond_server.cli.serve import serve

MECHANISM = Laplace(epsilon=0.1, l0_sensitivity=1, linf_sensitivity=1)
_PATIENCE_SECONDS = 120
# Imports are most of a server's start, so servers are forked from a process that has done them.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "alembic.command",
        "epsilond_server.cli.serve",
        "epsilond_server.run",
        "psycopg",
        "pytest",
        "sqlalchemy.dialects.postgresql",
    ]
)


def wait_until(condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def _serve(options):
    serve(options)


class Replica:
    """`epsilond serve` on a socket in `folder`. It comes back there after a kill."""

    def __init__(self, folder, ledger):
        self.address = f"unix:{folder}/api.sock"
        self._options = ["--listen", self.address, "--ledger", ledger, "--log-level", "error"]

    def __enter__(self):
        self._process = _PROCESSES.Process(target=_serve, args=[self._options])
        self._process.start()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def kill_and_restart(self):
        assert self._process.is_alive(), "the server died by itself"
        self.__exit__()
        self.__enter__()


class Load:
    """Clients that spend without pause. Half use one allowance, and half two windows at once."""

    def __init__(self, address):
        self._address = address
        self._numbers = itertools.count()
        self._answers = {"plain": {}, "windowed": {}}
        self._workers = []
        self.recovered = 0
        """Answers that were charged, lost on the way, and fetched by the SDK's own retry."""
        with self._client() as dp:
            for name in self._answers:
                dp.budgets.create(name, epsilon=10**9, per_window=name == "windowed", exist_ok=True)

    @property
    def count(self):
        return sum(map(len, self._answers.values()))

    @contextmanager
    def running(self, clients):
        stopping = threading.Event()
        with ThreadPoolExecutor(clients) as pool:
            budgets = itertools.islice(itertools.cycle(self._answers), clients)
            self._workers = [pool.submit(self._spend, budget, stopping) for budget in budgets]
            try:
                yield
            finally:
                stopping.set()
        for worker in self._workers:
            worker.result()

    def wait_for_answers(self, more):
        goal = self.count + more

        def is_reached():
            for worker in self._workers:
                if worker.done():
                    worker.result()
            return self.count >= goal

        wait_until(is_reached)

    def verify(self):
        """The charges are those of the answers seen, each once, and each replays bit for bit."""
        with self._client() as dp:
            for name, answers in self._answers.items():
                for request_id, values in answers.items():
                    again = self._ask(dp, name, request_id)
                    assert again.replayed, f"{request_id} was seen, and then drawn again"
                    assert again.values.tobytes() == values, f"{request_id} has two answers"
                history = list(dp.budgets.history(name))
                assert sorted(charge.request_id for charge in history) == sorted(answers)
                assert [charge.sequence for charge in history] == list(range(1, len(answers) + 1))
                budget, total = dp.budgets.get(name), len(answers) * Decimal("0.1")
                assert budget.spent.epsilon == total
                assert [w.spent.epsilon for w in budget.windows] == [total] * 2 * budget.per_window

    def _client(self):
        return Client(self._address, retry_seconds=_PATIENCE_SECONDS)

    def _spend(self, budget, stopping):
        with self._client() as dp:
            while not stopping.is_set():
                request_id = str(next(self._numbers))
                answer = self._ask(dp, budget, request_id)
                self._answers[budget][request_id] = answer.values.tobytes()
                self.recovered += answer.replayed

    def _ask(self, dp, budget, request_id):
        windows = ["a", "b"] if budget == "windowed" else []
        return dp.noise.add_floats(
            [1.0, 2.0], MECHANISM, budget=budget, request_id=request_id, windows=windows
        )
