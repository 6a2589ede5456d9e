"""A program that asks DuckDB for a CSV file's separator and title rows. The server itself never loads DuckDB."""

import json
import sys

import duckdb

if __name__ == "__main__":
    path, separator = sys.argv[1:]
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    options = """quote = '"', escape = '"', comment = '', all_varchar = true""" + ", delim = ?" * bool(
        separator
    )
    query = f"SELECT Delimiter, SkipRows FROM sniff_csv(?, {options})"
    try:
        with duckdb.connect(config={"threads": 1, **offline}) as connection:
            found = connection.execute(query, list(filter(None, (path, separator)))).fetchone()
    except duckdb.InvalidInputException:  # No dialect fits.
        found = None
    print(json.dumps(found))
