"""Compare the auto suite with TextAttack's greedy search, on 100 SST-2 rows and a fixed lexicon."""

from pathlib import Path
from statistics import fmean

from benchmarks.text.runs import (
    LEXICON_FILE,
    SST2_MODEL,
    SST2_SAMPLE_FILE,
    Results,
    create_parser,
    print_table,
    read_results,
    run_command,
    run_textattack,
)

DEFAULT_RUN = "auto, 200 queries"
RUN_SETTINGS = {
    DEFAULT_RUN: "eval.queries=200",
    "auto, 5000 queries": "eval.queries=5000",
    "auto, printable ASCII": "threat=characters threat.alphabet=ascii eval.queries=2000",
}


def run_auto_suite(name: str, data_directory: Path, output_directory: Path) -> Results:
    """Evaluate with the settings of the run `name`."""
    directory = output_directory / name.replace(",", "").replace(" ", "_")
    paths = {"data": data_directory / SST2_SAMPLE_FILE}
    if "threat=characters" not in RUN_SETTINGS[name]:
        paths["lexicon"] = data_directory / LEXICON_FILE
    run_command(directory, "evaluate", RUN_SETTINGS[name], model=SST2_MODEL, **paths)
    return read_results(directory)


def format_results(name: str, results: Results) -> list[str]:
    """Return a table row with the success rate, the mean edits and the mean queries."""
    attacked_rows = [row for row in results if row["is_correct"]]
    successful_rows = [row for row in results if row["is_successful"]]
    success_rate = len(successful_rows) / len(attacked_rows)
    return [
        name,
        f"{len(successful_rows)} of {len(attacked_rows)} ({success_rate:.1%})",
        f"{fmean(row['edits'] for row in successful_rows):.2f}",
        f"{fmean(row['queries'] for row in attacked_rows):.0f}",
    ]


def print_edit_comparison(auto_results: Results, peer_results: Results) -> None:
    """Compare the edit counts on the rows where both searches succeed."""
    edit_counts = [
        (auto_row["edits"], peer_row["edits"])
        for auto_row, peer_row in zip(auto_results, peer_results, strict=True)
        if auto_row["is_successful"] and peer_row["is_successful"]
    ]
    print(
        f"On the {len(edit_counts)} rows where both succeed, auto changes "
        f"{sum(auto_count for auto_count, _ in edit_counts)} words and TextAttack "
        f"{sum(peer_count for _, peer_count in edit_counts)}; auto changes more on "
        f"{sum(auto_count > peer_count for auto_count, peer_count in edit_counts)} of them.\n"
    )


def main() -> None:
    parser = create_parser(__doc__, "search_strength")
    parser.add_argument("--peer", help="a Python interpreter that has TextAttack")
    parser.add_argument("--runs", nargs="+", choices=RUN_SETTINGS, default=list(RUN_SETTINGS))
    options = parser.parse_args()
    results = {name: run_auto_suite(name, options.data, options.output) for name in options.runs}
    if options.peer:
        results["TextAttack greedy"] = run_textattack(options.peer, "greedy", options.data)
        if DEFAULT_RUN in results:
            print_edit_comparison(results[DEFAULT_RUN], results["TextAttack greedy"])
    print_table(
        ["Search", "Adversarial examples", "Mean edits", "Mean queries"],
        [format_results(name, rows) for name, rows in results.items()],
    )


if __name__ == "__main__":
    main()
