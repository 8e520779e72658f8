"""compare.py FOLDER SUITE...: prints the difference between the two runs of each suite.

A test counts if it passes directly, unless it passes the other way too without a query through pgshoal.
It is an error if too few of all those pass, or if the manual does not name one that fails.
"""

import json
import re
import sys
from pathlib import Path

REQUIRED_PERCENT = 99
MANUAL = Path(__file__).parents[2] / "docs/compatibility.md"
NOT_RUN = {"outcome": "not run", "queries": 0, "error": ""}


def reason(test: dict) -> str:
    raised = re.findall(r"^[\w.]+(?:Error|Exception|Warning|Failed)\b.*", test["error"], re.MULTILINE)
    return (raised or test["error"].splitlines() or [test["outcome"]])[-1][:200]


def compare(folder: Path, suite: str) -> tuple[int, list[str]]:
    """Returns how many tests pass through pgshoal, and which fail."""
    direct, pooled = (
        json.loads((folder / f"{suite}.{way}.json").read_text()) for way in ("direct", "pooled")
    )
    outcomes = [test["outcome"] for test in direct.values()]
    baseline = {name: pooled.get(name, NOT_RUN) for name in direct if direct[name]["outcome"] == "passed"}
    lost = {name: test for name, test in baseline.items() if test["outcome"] != "passed"}
    kept = sum(test["outcome"] == "passed" and test["queries"] > 0 for test in baseline.values())
    counted = kept + len(lost)

    print(f"\n{suite}")
    print(
        f"  Directly, {len(baseline)} pass, {outcomes.count('failed')} fail"
        f" and {outcomes.count('skipped')} are skipped."
    )
    print(f"  Of those that pass, {len(baseline) - counted} send no query through pgshoal, and do not count.")
    if kept == 0:
        sys.exit(f"error: no test of {suite} has passed through pgshoal")
    print(f"  Through transaction mode, {share(kept, counted)}.")
    for name, test in lost.items():
        print(f"    {name}\n        {reason(test)}")
    return kept, list(lost)


def share(kept: int, counted: int) -> str:
    return f"{kept} of {counted} pass: {kept * 1000 // counted / 10}%"


def main(folder: Path, suites: list[str]) -> None:
    results = [compare(folder, suite) for suite in suites]
    kept = sum(count for count, _ in results)
    lost = [name for _, names in results for name in names]
    print(f"\nIn all, {share(kept, kept + len(lost))}. The logs are in {folder}.", flush=True)
    if kept * 100 < (kept + len(lost)) * REQUIRED_PERCENT:
        sys.exit(f"error: that is under {REQUIRED_PERCENT}%")
    manual = MANUAL.read_text()
    unexplained = {name for name in lost if f"`{name.split('[')[0].split('::')[-1]}`" not in manual}
    if unexplained:
        sys.exit(f"error: {MANUAL.name} does not explain {', '.join(sorted(unexplained))}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
