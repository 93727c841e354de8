"""Every figure on speed: the walker's throughput, each job's time, and growth with the input.

Run it on an idle machine. Results are kept as they arrive; delete a row to measure it again.
"""

from pathlib import Path

from benchmarks import common, latency, scale, throughput


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--device", default="cpu", help="for the walker's throughput")
    parser.add_argument(
        "--runs",
        type=Path,
        default=common.CACHE / "runs",
        help="the folder of `benchmarks.accuracy --keep`; a run that it lacks is fitted",
    )
    args = parser.parse_args()
    throughput.report(args.data, args.only, args.device)
    latency.report(args.data, args.only, args.runs)
    scale.report(args.only)


if __name__ == "__main__":
    main()
