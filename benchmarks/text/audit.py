"""Sample 100 adversarial examples under each label-preserving text threat, for a label audit.

Fill the keeps_label column of each CSV file with 1 or 0, then run this module again for the rates.
The Chinese victim is the BERT that benchmarks.text.isma trains.
"""

from pathlib import Path

import pandas as pd

from benchmarks.text.runs import (
    SST2_MODEL,
    create_parser,
    print_table,
    run_command,
    run_in_parallel,
)
from robustify.evaluation.statistics import compute_interval
from robustify.reporting.examples import read_examples

SAMPLE_COUNT = 100


def audit_threat(
    name: str, model: Path | str, data_path: Path, settings: str, output_directory: Path
) -> list[str]:
    """Write the audit file if it is missing, and return a table row for its labelled examples."""
    directory = output_directory / name
    report = run_command(directory, "evaluate", settings, model=model, data=data_path)
    audit_path = output_directory / f"{name}.csv"
    if not audit_path.exists():
        rows = pd.DataFrame(read_examples(directory)).query("status == 'broken'")
        rows = rows.sample(min(SAMPLE_COUNT, len(rows)), random_state=0)
        rows = rows[["id", "label", "input", "adversarial"]].assign(keeps_label="")
        rows.to_csv(audit_path, index=False)
    labels = pd.read_csv(audit_path)["keeps_label"].dropna()
    lower, upper = compute_interval(labels.sum(), len(labels))
    preserved_cell = f"{labels.sum():.0f} of {len(labels)} ({lower:.0%} to {upper:.0%})"
    return [name, str(report.samples), f"{report.success_rate:.1%}", preserved_cell]


def main() -> None:
    parser = create_parser(__doc__, "audit")
    parser.add_argument("--only", nargs="+", help="the names of the audits to run")
    options = parser.parse_args()
    chinese_bert = options.output.parent / "isma/waimai/bert/model"
    chinese_inputs = (chinese_bert, options.data / "waimai/validation.csv")
    english_inputs = (SST2_MODEL, options.data / "sst2")
    audits = {
        "chinese-evasion": (*chinese_inputs, "eval.samples=200 threat=evasion"),
        "english-evasion": (*english_inputs, "eval.samples=200 threat=evasion"),
        "chinese-words": (*chinese_inputs, "eval.samples=384 threat=words"),
        "english-words": (*english_inputs, "eval.samples=300 threat=words"),
        "characters": (*english_inputs, "eval.samples=128 threat=characters"),
    }
    jobs = [(name, *audits[name], options.output) for name in options.only or audits]
    print_table(
        ["Threat", "Examples", "Attack success", "Label preserved"],
        run_in_parallel(audit_threat, jobs, options.workers),
    )


if __name__ == "__main__":
    main()
