"""From starting Python to the first MobileNetV2 prediction, with the files in the page cache."""

import jobs
import report

if __name__ == "__main__":
    args = report.parser(__doc__).parse_args()
    entrants = {name: (name, {"threads": args.threads}) for name in ("ncnn", "timlcy")}
    results = jobs.compete(jobs.prepare("mobilenet_v2"), entrants, args.rounds)
    theirs, ours = (result["start_ms"] for result in results.values())
    report.row("ms", *results, "ratio")
    report.row("mobilenet_v2", theirs, ours, ours / theirs, report.wrong(results))
