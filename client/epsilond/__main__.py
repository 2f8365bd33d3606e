"""The `epsilond` command. It lives in the server package, which needs the `server` extra."""

import importlib
import sys

from epsilond.embedded import MISSING_SERVER, has_server_extra


def main() -> None:
    if not has_server_extra():
        sys.exit(f"Error: {MISSING_SERVER}.")
    importlib.import_module("epsilond_server.cli.main").main(prog_name="epsilond")


if __name__ == "__main__":
    main()
