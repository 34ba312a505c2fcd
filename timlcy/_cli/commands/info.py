from __future__ import annotations

from argparse import ArgumentParser, Namespace

import timlcy
from timlcy._cli import options as shared
from timlcy._cli.printing import print_json
from timlcy._support.text import format_bytes
from timlcy._support.text_table import table

SUMMARY = "Show this machine's CPU, kernels, threads and memory."
USAGE = "[--json]"
EXAMPLES = "  timlcy info"


def add_options(parser: ArgumentParser) -> None:
    shared.add_json(parser)


def run(options: Namespace) -> None:
    facts = timlcy.info()
    if options.json:
        print_json(facts)
        return
    facts["available_kernels"] = ", ".join(facts["available_kernels"])
    facts["core"] += ", in order" if facts.pop("in_order") else ", out of order"
    facts["caches"] = ", ".join(map(format_bytes, facts["caches"]))
    facts["tile"] = "x".join(map(str, facts["tile"]))
    facts["available_memory"] = format_bytes(facts["available_memory"])
    rows = [(key.replace("_", " "), value or "not installed") for key, value in facts.items()]
    print(table(rows, "<<"))
