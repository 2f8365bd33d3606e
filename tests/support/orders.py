"""A small file of orders, and a command whose table has no noise to speak of."""

ORDERS = """customer,country,year,amount
7,Norway,2025,1.5
007,Norway,2025,2
7,Österreich,2026,-4
8,Österreich,2026,8
8,Norway,2026,16
,Norway,2025,32
9,,2025,64
9,Norway,2025,
"""
TRUE = {"Norway": [3, 19.5], "Österreich": [2, 4]}
COLUMNS = ["--user", "customer", "--key", "country", "--value", "amount"]
CAPS = ["--max-groups-per-user", 3, "--max-rows-per-group", 2, "--bounds", -100, 100]
EXACT = ["--metrics", "users,sum", "--epsilon", 1e12, "--delta", 1e-9, *CAPS]
