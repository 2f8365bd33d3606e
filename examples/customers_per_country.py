"""Publishes how many customers each country has, from a file of purchases.

    epsilond serve &
    python examples/customers_per_country.py online_retail.csv.gz

The file is the UCI Online Retail data set (Daqing Chen, 2015, doi 10.24432/C5BW33, CC BY 4.0), or
any CSV with the columns CustomerID and Country. Here the program caps what one customer adds, and
epsilond adds the noise. To have epsilond do both, see docs/aggregation.md.
"""

import argparse
import sys

import duckdb

from epsilond import Client, Laplace, errors

# Each customer counts once, in the country of most of their purchases. That choice reads only
# their own rows, so adding or removing a customer changes one count, by one. The layout is stated,
# since DuckDB would otherwise guess it from the rows.
COUNT_CUSTOMERS = """
    SELECT country, count(*) FROM (
        SELECT mode(Country) AS country
        FROM read_csv(
            $path, all_varchar = true, header = true, skip = 0,
            delim = ',', quote = '"', escape = '"', comment = ''
        )
        WHERE CustomerID IS NOT NULL AND Country IS NOT NULL
        GROUP BY CustomerID
    ) GROUP BY country
"""


def publish(dp: Client, path: str, *, epsilon: float, delta: float) -> None:
    counts = dict(duckdb.execute(COUNT_CUSTOMERS, {"path": path}).fetchall())
    histogram = dp.noise.release_histogram(
        counts.keys(),
        list(counts.values()),
        Laplace(epsilon=epsilon, l0_sensitivity=1, linf_sensitivity=1),
        threshold_delta=delta,
        integer=True,
    )
    print(f"Customers per country, at epsilon {epsilon:g} and delta {delta:g} for each customer.")
    print(f"A country is shown if its noisy count is at least {histogram.threshold}.\n")
    print(f"{'country':<20}{'customers':>10}   95% interval")
    columns = (histogram.keys, histogram.values, histogram.lower, histogram.upper)
    for country, count, lower, upper in zip(*columns, strict=True):
        print(f"{country:<20}{count:>10}   {lower} to {upper}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Publish customers per country.")
    parser.add_argument("purchases", help="a CSV file, which may be gzipped")
    parser.add_argument("--address", help="the server; by default $EPSILOND_ADDRESS, or loopback")
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--delta", type=float, default=1e-6)
    arguments = parser.parse_args()
    try:
        with Client(arguments.address) as dp:
            publish(dp, arguments.purchases, epsilon=arguments.epsilon, delta=arguments.delta)
    except errors.EpsilondError as error:
        sys.exit(f"Error: {error}")
    except duckdb.Error as error:
        # DuckDB's own message may quote a row.
        sys.exit(f"Error: no CSV with CustomerID and Country is there ({type(error).__name__})")


if __name__ == "__main__":
    main()
