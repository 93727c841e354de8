"""This checkout's speed beside an earlier commit's, in turns, with the same allocator settings.

Both answer with one run, which the earlier commit fits. So this times the code, not the model.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import common

ROUNDS = 3
JOBS = {
    "train FB15k-237": "training at the paper's sizes, FB15k-237",
    "search FB15k-237": "beam 128, FB15k-237",
    "train UMLS": "training at the paper's sizes, UMLS",
    "search UMLS": "beam 128, UMLS",
    "train guided": "training `guided`, FB15k-237",
    "predict": "one `predict` at a time",
    "batch": "`predict_batch`",
    "train LSTM": "training with one layer, FB15k-237",
    "train GRUCell": "the same with `history=GRUCell`",
    "search LSTM": "beam 128 with one layer",
    "search GRUCell": "the same with `history=GRUCell`",
}


def timed_in(package: Path, data: Path | None, run: Path) -> dict[str, float]:
    command = [sys.executable, common.ROOT / "benchmarks" / "against_jobs.py", run, data or ""]
    environment = os.environ | {"PYTHONPATH": str(package)}
    return json.loads(subprocess.check_output(command, env=environment))


def measure(commit: str, data: Path | None, run: Path) -> None:
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", commit, "torch_mhr"], cwd=common.ROOT)
        subprocess.run(["tar", "-xC", earlier], input=archive, check=True)
        packages = Path(earlier), common.ROOT
        rounds = [[timed_in(package, data, run) for package in packages] for _ in range(ROUNDS)]
    rates = [
        {job: statistics.median(each[job] for each in own) for job in own[0]}
        for own in zip(*rounds, strict=True)
    ]
    common.record("against", commit, earlier=rates[0], this=rates[1])


def tables() -> common.Tables:
    *_, row = common.recorded("against").values()
    earlier, this, rows = row["earlier"], row["this"], []
    for job, label in JOBS.items():
        before = earlier.get(job)
        ratio = f"{this[job] / before:.2f}" if before else ""
        rows.append([label, f"{before:,.0f}" if before else "", f"{this[job]:,.0f}", ratio])
    header = [f"queries/s, {row['threads']} threads", row["name"], row["commit"], "ratio"]
    return {"against": common.markdown(header, rows)}


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("commit", nargs="?", default="6502683")
    parser.add_argument("--run", type=Path, help="a run of FB15k-237 that the commit fitted")
    args = parser.parse_args()
    series = common.Series("against", args)
    for commit in series.to_run("against", [args.commit]):
        measure(commit, args.data, args.run or series.folder / "run")
    common.publish(tables())


if __name__ == "__main__":
    main()
