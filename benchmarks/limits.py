"""Time and true memory, in MiB, without a limit and under one.

Growth is that of the process's peak resident size, from importing timlcy onward. It should stay
within 1.02 times the plan plus 8 MiB.
"""

import jobs
import report

CASES = {
    "mobilenet_v2": ("mobilenet_v2", False, 16),
    "resnet18": ("resnet18", False, 48),
    "vgg16": ("vgg16", False, 540),
    "training": ("mobilenet_v2", True, 320),
}

if __name__ == "__main__":
    parser = report.parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    args = parser.parse_args()
    report.row("", "limit", "plan", "growth", "allowed", "ms", "time ratio")
    for label in args.names or CASES:
        name, training, mib = CASES[label]
        runtime = "timlcy_training" if training else "timlcy"
        entrants = {
            "none": (runtime, {"threads": args.threads}),
            str(mib): (runtime, {"threads": args.threads, "memory_limit": f"{mib}MiB"}),
        }
        results = jobs.compete(jobs.prepare(name, training=training), entrants, args.rounds)
        for limit, result in results.items():
            plan, ms = result["planned_mib"], result["ms"]
            memory = plan, result["growth_mib"], 1.02 * plan + 8
            flag = report.wrong({limit: result})
            report.row(label, limit, *memory, ms, ms / results["none"]["ms"], flag)
