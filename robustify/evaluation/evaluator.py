"""Evaluation of a victim on a test split, from the sample to the gate's verdict."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from robustify.data.duplicates import assign_groups
from robustify.data.examples import Corpus, Example, Split
from robustify.errors import UsageError
from robustify.evaluation.cascade import Cascade
from robustify.evaluation.checks import Evidence, run_checks
from robustify.evaluation.chunks import iterate_chunks
from robustify.evaluation.distance import compute_word_movers_distance
from robustify.evaluation.families import measure_families
from robustify.evaluation.gate import Gate
from robustify.evaluation.metrics import compute_metrics
from robustify.evaluation.plan import AttackChoice, Plan, create_plan
from robustify.evaluation.provenance import compute_data_hash, compute_store_key, get_versions
from robustify.evaluation.report import ExampleResult, Finding, Report
from robustify.evaluation.result_store import Entry, ResultStore
from robustify.evaluation.sampling import Sample, draw_sample
from robustify.runtime.distributed import DistributedContext
from robustify.threats.base import Threat
from robustify.validation import PositiveInt, validate_value
from robustify.victims.base import Victim
from robustify.victims.oracle import open_oracle
from robustify.victims.text.base import EmbeddingVictim


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Measures clean and robust accuracy under one threat, and applies the gate.

    Args:
        threat: The admissible perturbations.
        attack: An attack, `"auto"` for the threat's suite, or None for no attack.
        samples: The size of the stratified sample of the test split, to which rows of rare
            classes are added. None evaluates the whole split.
        queries: The query budget per example over all attacks. None uses their default.
        seed: The seed of the sample and of the attacks.
        precision: `"auto"` searches in bf16 where the hardware supports it; 32 never does.
        gate: The thresholds and the baseline.
        distributed: The ranks among which the sample is sharded.
        store_directory: The directory of the result store, from which a later run resumes.
            None uses a temporary directory.

    Raises:
        UsageError: `samples` is not a positive integer or None.
    """

    threat: Threat
    attack: AttackChoice = "auto"
    samples: int | None = 500
    queries: int | None = None
    seed: int = 0
    precision: str | int = "auto"
    gate: Gate = field(default_factory=Gate)
    distributed: DistributedContext = field(default_factory=DistributedContext)
    store_directory: Path | None = None

    def __post_init__(self) -> None:
        samples = validate_value("eval.samples", self.samples, PositiveInt | None)
        object.__setattr__(self, "samples", samples)

    def draw_split(self, corpus: Corpus) -> Split:
        """Return the rows of the test split of `corpus` that `run` evaluates."""
        return draw_sample(corpus.splits["test"], self.samples, self.seed).split

    def validate_settings(self, victim: Victim, corpus: Corpus) -> tuple[Plan, str]:
        """Validate the settings for `victim` and `corpus`, without querying the victim.

        Returns:
            The attack plan and the hash of the sample.

        Raises:
            UsageError: The classes, the attack, the threat or the baseline do not match.
        """
        if corpus.classes != victim.label_names:
            raise UsageError(
                "corpus.classes differs from victim.label_names. "
                "Pass the result of victim.align_labels(corpus)."
            )
        sample = self.draw_split(corpus)
        plan = create_plan(
            self.attack,
            victim,
            self.threat,
            self.queries,
            self.gate.has_robustness_requirement,
            inputs=(example.input for example in sample),
        )
        data_hash = compute_data_hash(sample)
        query_budgets = (plan.query_budget, plan.query_cap)
        self.gate.validate_baseline(
            self.threat.describe(), data_hash, query_budgets, plan.suite_name
        )
        return plan, data_hash

    def run(
        self,
        victim: Victim,
        corpus: Corpus,
        *,
        model_name: str = "",
        on_progress: Callable[[int, int], None] = lambda example_count, resumed_count: None,
        on_example: Callable[[ExampleResult], None] = lambda result: None,
    ) -> Report:
        """Evaluate `victim` on a sample of the test split of `corpus`. Every rank must call this.

        Args:
            victim: The model to evaluate.
            corpus: The data, with labels aligned to the victim's classes.
            model_name: The model's name in the report; by default the victim's type.
            on_progress: Called after each chunk with its number of examples, and the number of
                those that were already in the result store.
            on_example: Called on rank 0 with each result, in order, after all attacks have run.

        Returns:
            The report with the gate's verdict, on every rank.

        Raises:
            UsageError: The victim is untrained, `validate_settings` fails, or a rank's results
                are missing.
        """
        if victim.untrained:
            raise UsageError(
                "The model is untrained, so its predictions are random. Train it, or set model= "
                "to a trained model."
            )
        plan, data_hash = self.validate_settings(victim, corpus)
        hashes = {"weights": victim.compute_weights_hash(), "data": data_hash}
        sample = draw_sample(assign_groups(corpus.splits["test"]), self.samples, self.seed)
        sample = replace(sample, split=sample.split.map(victim.prepare_input))
        with open_oracle(victim, self.precision) as oracle, ExitStack() as stack:
            families = self.distributed.run_on_rank_zero(
                lambda: measure_families(oracle, self.threat, plan, sample.split, self.seed)
            )
            cascade = Cascade(oracle, self.threat, plan, self.seed, families)
            store_directory = self.store_directory or Path(
                stack.enter_context(TemporaryDirectory())
            )
            store_key = self.distributed.run_on_rank_zero(
                lambda: compute_store_key(cascade, hashes)
            )
            evaluation = _Evaluation(
                cascade, ResultStore(store_directory / store_key), corpus, sample
            )
            shard = self.distributed.get_shard(sample.split)
            for examples in iterate_chunks(shard, victim.pool_size):
                on_progress(len(examples), evaluation.evaluate_chunk(examples))
            self.distributed.all_gather(None)  # a barrier: every rank has written its results
            report = self.distributed.run_on_rank_zero(
                lambda: evaluation.create_report(
                    model_name or type(victim).__name__, hashes, on_example
                )
            )
        return replace(report, gate=self.gate.decide(report))


@dataclass(frozen=True)
class _Evaluation:
    """One run of a cascade over a sample, whose results pass through a result store."""

    cascade: Cascade
    result_store: ResultStore
    corpus: Corpus
    sample: Sample

    def evaluate_chunk(self, examples: list[Example]) -> int:
        """Evaluate the examples that are not yet stored, and return the number that were."""
        victim = self.cascade.oracle.victim
        logits = self.cascade.oracle.predict_float32([example.input for example in examples])
        pending_indices = [
            index
            for index, example in enumerate(examples)
            if not self.result_store.has_entry(example.id, logits[index])
        ]
        if not pending_indices:
            return len(examples)
        pending_examples = [examples[index] for index in pending_indices]
        for entry in self.cascade.evaluate_examples(pending_examples, logits[pending_indices]):
            if entry.result.status == "broken" and isinstance(victim, EmbeddingVictim):
                entry.result.wmd = compute_word_movers_distance(
                    entry.result.input,
                    entry.result.adversarial,
                    victim,
                    self.corpus.language or "other",
                )
            self.result_store.write_entry(entry)
        return len(examples) - len(pending_indices)

    def load_entry(self, index: int) -> Entry:
        """Read the stored entry of the sample's row `index`."""
        example_id = int(self.sample.split.ids[index])
        entry = self.result_store.read_entry(example_id)
        if entry is None:
            raise UsageError(
                f"The result of example {example_id} is missing from "
                f"{self.result_store.directory}. With several machines, output= must be a "
                "directory that all of them share."
            )
        return entry

    def create_report(
        self, model_name: str, hashes: dict[str, str], on_example: Callable[[ExampleResult], None]
    ) -> Report:
        """Aggregate the stored entries and run the sanity checks."""
        oracle, threat, plan = self.cascade.oracle, self.cascade.threat, self.cascade.plan
        victim, decision_rule = oracle.victim, oracle.victim.decision_rule
        entries: list[Entry] = []
        margins: list[float] = []
        non_finite_count = 0
        for entry in map(self.load_entry, range(len(self.sample.split))):
            logits = entry.logits[None]
            margins += decision_rule.compute_margins(logits, decision_rule.predict(logits)).tolist()
            non_finite_count += not logits.isfinite().all()
            on_example(entry.result)
            entries.append(entry.drop_inputs())
        attack_names = self.cascade.attack_names
        metrics = compute_metrics(entries, self.sample, victim.label_names, attack_names)
        evidence = Evidence(
            oracle=oracle,
            threat=threat,
            plan=plan,
            seed=self.cascade.seed,
            sample=self.sample.split,
            entries=entries,
            margins=margins,
            non_finite_count=non_finite_count,
            attacks=metrics["attacks"],
            load_entry=self.load_entry,
            families=self.cascade.families.results,
        )
        data_notes = [Finding("data", "note", note) for note in self.corpus.notes]
        threat_description = threat.describe()
        if "lexicon_hash" in threat_description:
            hashes = hashes | {"lexicon": threat_description["lexicon_hash"]}
        return Report(
            **metrics,
            families=self.cascade.families.results,
            findings=run_checks(evidence) + data_notes,
            hashes=hashes,
            model=model_name,
            data=self.corpus.name,
            modality=victim.modality,
            label_names=list(victim.label_names),
            threat=threat_description,
            size_unit=threat.unit,
            suite=plan.suite_name,
            query_cap=plan.query_cap,
            min_query_budget=plan.query_budget,
            seed=self.cascade.seed,
            precision="bf16" if oracle.low_precision else "32",
            versions=get_versions(),
        )
