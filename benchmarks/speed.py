"""Every figure on speed: the walker's throughput, each job's time, and growth with the input.

Run it on an idle machine.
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
    series = common.Series("speed", args)
    throughput.measure_all(series, args.data, args.device)
    latency.measure_all(series, args.data, args.runs)
    scale.measure_all(series)
    common.publish(throughput.tables() | latency.tables() | scale.tables())


if __name__ == "__main__":
    main()
