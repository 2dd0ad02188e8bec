"""What the driver asks of a worker, and what comes back."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from lightning_ga.core.components import Component
from lightning_ga.core.records import (
    Candidate,
    Genes,
    Individual,
    Record,
    Tuning,
    Weights,
    as_genes,
    without_line,
)
from lightning_ga.core.secrets import redact
from lightning_ga.core.settings import Fitness, LayerFilter, TrainerArguments

if TYPE_CHECKING:
    from lightning_ga.core.layers import Layer

Layout = Literal["plain", "channels_last", "channels_last_within"]
Way = Literal["graphs", "tapes", "python"]
"""How a lane runs steps: as CUDA graphs, from tapes of the CPU's kernels, or by calling `training_step`."""
Progress = Callable[[Mapping[int, int]], None]
"""Takes the steps so far of several jobs, by their ids."""
_WORTH_THREADS = 2**18


@dataclass(frozen=True)
class MethodRequirements:
    """What a method wants tried or found out before it starts."""

    genes: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The extreme values of each gene."""
    symmetries: bool = False
    lines: bool = False
    """Whether children go on with a parent's training. If not, each fine-tune is a whole one."""
    replaces_schedule: bool = False
    model: str | None = None
    """The name of the zoo's class whose structure evolves, if any does."""
    evaluator: str | None = None
    """The family's own `Evaluator` for candidates that need no training, as `module:Class`. It has a `batch_size`."""
    conditions: Mapping[str, Genes] = field(default_factory=dict)
    """For a gene that does not always exist, values of other genes under which it does."""
    plans: bool = False
    """Whether it needs to know from the start how long a step takes."""


@dataclass(frozen=True)
class WorkerConfig:
    """All that a worker needs to build, train and score the user's module."""

    seed: int
    model: Component
    data: Component | None
    optimizer: Component | None
    lr_scheduler: Component | None
    start_from: str | None
    trainer: TrainerArguments
    fitness: Fitness
    layers: LayerFilter
    threads: int
    cache_bytes: int
    stack: int
    """The most individuals that a GPU's worker takes at once."""
    evaluator: Literal["auto", "one by one", "replayed"]
    needs: MethodRequirements
    torch_defaults: tuple[Any, str]
    """The default dtype and the precision of matrix products, as the user's script has set them."""
    log_folder: str | None = None
    """Where `self.logger.log_dir` is. None is a folder in the user's cache."""


@dataclass(frozen=True)
class Replaying:
    """The module passed the check for running its steps in lanes."""

    way: Way
    passes: tuple[bool, ...]
    """Which scoring passes can be replayed too."""
    direct: tuple[bool, ...]
    """Which can run on a lane's module without a Trainer's loop."""
    resident: bool
    """Whether the training data stays on the device, so that there are no batches to load."""


@dataclass(frozen=True)
class ModelInfo:
    """What two trial steps showed. It is made once and given to every worker, so all behave alike."""

    layers: tuple[Layer, ...]
    untouched: tuple[str, ...]
    """The state dict's keys that no operator changes."""
    classifier: bool
    logs_fitness: bool
    layout: Layout
    eval_batch_multiplier: int
    """How many training batches make one batch for counting errors."""
    passes: int
    """The number of passes over data that scoring takes."""
    signature: dict[str, Any]
    """Tensor shapes and batch counts, to notice another model or data set on resuming."""
    notices: tuple[str, ...]
    weight_bytes: int
    activation_bytes: int
    """The largest tensor between two layers in a training step."""
    reads_phi: bool
    """Whether the module asks how long it will train, as a schedule does that is planned for φ."""
    scoring_work: float
    """What measuring one fitness costs, in steps. A forward pass counts a third of a step's."""
    examples: int
    """How many fitness is measured on."""
    arguments: Mapping[str, Any]
    """The model's arguments that follow from the data."""
    training_steps: int | None = None
    """The steps of one training, if `trainer` gives its length."""
    epoch_steps: int | None = None
    has_schedule: bool = False
    record_work: float = 0.0
    """What measuring the training and test errors costs, in steps."""
    timing: tuple[float, float] | None = None
    """The seconds that a step took in a trial, and those of the rest of a fine-tune without its scoring."""
    frozen: Weights = field(default_factory=dict, repr=False)
    """The large tensors that no training changes."""
    own_genes: Genes = field(default_factory=dict)
    shape_genes: tuple[str, ...] = ()
    scoring_genes: tuple[str, ...] = ()
    """The genes of the data that change the validation examples, so that each individual is scored on its own."""
    why_no_summary: str | None = None
    """Why a line is more than its steps and its optimizer's state, as the end of a sentence about the module."""
    needs_verifying: bool = False
    """Whether the start of a fit runs code of the module that `load_from_checkpoint` does not."""
    scores_test: bool = True
    """False if there is test data that cannot be scored."""
    higher_is_better: bool | None = None
    """What the fitness metric says of itself, if it is a torchmetrics object."""
    replaying: Replaying | None = None
    why_not_replayed: str | None = None
    """If replaying was tried and refused. The steps may still run in lanes, as they are."""
    untrained_at_once: int = 0
    """The batch size of a family's own evaluator."""

    @property
    def shares_loading(self) -> bool:
        """Whether lines that train on the same batches save the time of loading them."""
        return bool(self.replaying and not self.replaying.resident)

    @property
    def gains_from_threads(self) -> bool:
        return self.activation_bytes >= _WORTH_THREADS and not (self.replaying and self.replaying.way == "graphs")


@dataclass(frozen=True)
class Job:
    """A candidate as a worker gets it: with its id and its seed."""

    id: int
    seed: int
    phi: int
    weights: Weights | None
    position: int
    """The steps planned for all earlier jobs: where this one starts reading a stream."""
    genes: Genes = field(default_factory=dict)
    tuning: Tuning = field(default_factory=Tuning)
    carry: Mapping[str, Any] = field(default_factory=dict)
    origin: int | None = None
    """The seed for new weights, if it is not the job's own."""
    structure: Mapping[str, Any] = field(default_factory=dict)
    threads: int = 0
    """If above the worker's own number, so many."""
    is_scored: bool = True
    shares_batches: bool = False

    @property
    def variation(self) -> Genes:
        """All in which its model, data and optimizer differ from the config's."""
        return {**self.genes, **as_genes(self.structure)}

    def passes(self, info: ModelInfo) -> range:
        """The scoring passes that it gets."""
        return range(self.is_scored * (1 if self.tuning.fitness_only else info.passes))


@dataclass(frozen=True)
class Score:
    """What scoring measured: all of it, or one pass's part."""

    fitness: float | None = None
    """None if it is not a finite number."""
    train_error: float | None = None
    test_error: float | None = None
    metrics: tuple[tuple[str, float], ...] = ()
    seconds: float = 0.0
    failure: str | None = None
    """What was raised in training or scoring, if the job's genes may be the cause: a line, then any traceback."""

    @staticmethod
    def combined(passes: Sequence[Score]) -> Score:
        """The whole score. The first pass measures fitness."""
        seconds = sum(each.seconds for each in passes)
        failure = next((each.failure for each in passes if each.failure), None)
        if failure or not passes or passes[0].fitness is None:
            return Score(seconds=seconds, failure=failure)
        train, test = (
            next((value for each in passes if (value := getattr(each, key)) is not None), None)
            for key in ("train_error", "test_error")
        )
        return Score(passes[0].fitness, train, test, tuple(pair for each in passes for pair in each.metrics), seconds)


@dataclass(frozen=True)
class Ensemble:
    """Snapshots whose outputs are averaged."""

    shares: Mapping[int, float]
    """Each member's, by its id."""
    score: Score
    checkpoint: Mapping[str, Any]

    def summary(self) -> dict[str, Any]:
        """As in result.json."""
        score, members = self.score, [{"id": id, "share": share} for id, share in self.shares.items()]
        return {
            "members": members,
            "fitness": score.fitness,
            "test_error": score.test_error,
            "metrics": dict(score.metrics),
        }


@dataclass(frozen=True)
class Outcome:
    """A job's result, as it comes back from a worker."""

    id: int
    weights: Weights
    """Empty if training diverged."""
    checkpoint: Mapping[str, Any]
    """The same weights as a Lightning checkpoint."""
    steps: int
    seconds: float
    """Those of training. The score has its own."""
    carry: Mapping[str, Any] = field(default_factory=dict)
    score: Score = Score()
    notices: tuple[str, ...] = ()
    is_unchanged: bool = False
    """Whether the weights are left out because they are the job's own."""

    @staticmethod
    def failed(job: Job, reason: str) -> Outcome:
        return Outcome(job.id, {}, {}, 0, 0.0, score=Score(failure=reason))

    @property
    def for_scoring(self) -> Mapping[str, Any]:
        """The carry, with the line only if a new module may not be able to stand in for the line's own."""
        return self.carry if self.carry.get("attributes") else without_line(self.carry)

    def record(self, job: Job, candidate: Candidate, generation: int, concludes: bool) -> Record:
        """What is logged."""
        score, diverged = self.score, self.score.fitness is None
        parent_a, parent_b, *_ = *map(int, candidate.parents), None, None
        details = dict(candidate.details)
        if score.failure:
            details["failure"], _, details["_traceback"] = redact(score.failure).partition("\n")
        return Record(
            id=job.id,
            generation=generation,
            parent_a=parent_a,
            parent_b=parent_b,
            operators="+".join(candidate.operators),
            phi=job.phi,
            steps=self.steps,
            fitness=score.fitness,
            train_error=score.train_error,
            test_error=score.test_error,
            seconds=self.seconds + score.seconds,
            status="failed" if score.failure else "diverged" if diverged else "ok",
            details=json.loads(json.dumps(details, default=lambda value: value.tolist())),
            metrics=dict(score.metrics),
            genes=dict(job.genes),
            concludes=concludes,
        )

    def individual(self, job: Job, generation: int, fitness: Fitness) -> Individual:
        """What the method gets."""
        score, diverged = self.score, self.score.fitness is None
        return Individual(
            id=job.id,
            generation=generation,
            phi=job.phi,
            fitness=math.nan if score.fitness is None else score.fitness,
            cost=fitness.cost(score.fitness),
            weights={} if diverged else (job.weights or {}) if self.is_unchanged else self.weights,
            genes=job.genes,
            structure=job.structure,
            carry={} if diverged else self.carry,
        )
