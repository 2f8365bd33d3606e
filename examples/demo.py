"""epsilond's main jobs, on a private server and on generated purchases."""

import numpy as np
from numpy.typing import NDArray

from epsilond import Client, Laplace, errors

CUSTOMERS = {"Brazil": 9000, "Japan": 4000, "Kenya": 1200, "Norway": 300, "Fiji": 3, "Malta": 1}
BUDGET = "customers"


def generate_purchases() -> tuple[NDArray[np.int64], NDArray[np.str_], NDArray[np.float64]]:
    """The customer, country and amount of each purchase. The seed is for these, not the noise."""
    chance = np.random.default_rng(0)
    homes = np.repeat(list(CUSTOMERS), list(CUSTOMERS.values()))
    customers = np.repeat(np.arange(len(homes)), chance.geometric(0.5, len(homes)))
    return customers, homes[customers], chance.lognormal(3.5, 0.7, len(customers))


def publish_sales(dp: Client) -> None:
    customers, countries, amounts = generate_purchases()
    print(f"== Sales by country, from {len(amounts):,} generated purchases (no real people)\n")
    table = dp.aggregation.aggregate(
        privacy_ids=customers,
        keys=countries,
        values=amounts,
        metrics=["users", "sum"],
        epsilon=1.0,
        delta=1e-6,
        max_groups_per_user=1,
        max_rows_per_group=5,
        bounds=(0, 200),
        budget=BUDGET,
    )
    print(f"{'country':<10}{'customers':>10}{'sales':>10}   95% interval of the capped sales")
    for country, figures in table.groups.items():
        users, sales = figures["users"], figures["sum"]
        interval = f"{sales.lower:,.0f} to {sales.upper:,.0f}"
        print(f"{country:<10}{users.value:>10,}{sales.value:>10,.0f}   {interval}")
    print("\nEach customer counts for at most five purchases, of at most 200 each.")
    print(f"A country needs about {table.plan.threshold} customers to be shown.\n")


def publish_customers(dp: Client) -> None:
    histogram = dp.noise.release_histogram(
        CUSTOMERS.keys(),
        list(CUSTOMERS.values()),
        Laplace(epsilon=0.5, l0_sensitivity=1, linf_sensitivity=1),
        threshold_delta=1e-6,
        integer=True,
        budget=BUDGET,
    )
    print("== Customers per country, from generated totals that the caller has counted\n")
    print(f"{'country':<10}{'customers':>10}   95% interval")
    columns = (histogram.keys, histogram.values, histogram.lower, histogram.upper)
    for country, count, lower, upper in zip(*columns, strict=True):
        print(f"{country:<10}{count:>10,}   {lower:,} to {upper:,}")
    print(f"\nA country is shown if its noisy count is at least {histogram.threshold}.\n")


def main() -> None:
    with Client.embedded() as dp:
        dp.budgets.create(BUDGET, epsilon=1.5, delta=1e-5, unit="customer")
        publish_sales(dp)
        publish_customers(dp)
        try:
            publish_customers(dp)
        except errors.BudgetExhausted as refusal:
            print(f"== Asking once more\n\n{refusal}\n")
        statement = dp.accounting.dp_sgd_statement(
            number_of_examples=60_000,
            batch_size=256,
            num_epochs=60,
            noise_multiplier=1.1,
            delta=1e-5,
            used_microbatching=False,
        )
        print(f"== The privacy of the usual DP-SGD run on MNIST\n\n{statement.text}")


if __name__ == "__main__":
    main()
