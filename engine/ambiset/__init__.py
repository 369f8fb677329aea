"""Statistics that hold up when the data can't be fully trusted.

These names, the modules of `ambiset.problems`, `ambiset.sklearn` and `ambiset.testing` are public.
"""

from ambiset.api import run
from ambiset.context import Context
from ambiset.data.column_overview import ColumnOverview
from ambiset.data.columns import Column, ColumnType, Labels
from ambiset.data.distribution import Distribution
from ambiset.data.encoding import Encoding
from ambiset.data.inputs import Inputs
from ambiset.data.matrix import read_matrix
from ambiset.data.overview import Commented, TableOverview
from ambiset.data.profiles import build_profile
from ambiset.data.quantiles import Quantiles
from ambiset.data.reader import FileOptions, FileReader, Grid, IndexedFrame, Reader
from ambiset.data.sample import Needs, Sample, Scale
from ambiset.data.source import Filter, Source
from ambiset.data.transform import Transform
from ambiset.errors import (
    AmbisetError,
    DataError,
    SolveError,
    SpecError,
    TimeLimitError,
    UnboundedError,
    format_names,
    suggest_match,
)
from ambiset.model.ambiguity import Ambiguity, Perturbation, Settled
from ambiset.model.ball import (
    MEMBERSHIP_TOLERANCE,
    Ball,
    FixedRadius,
    Radius,
    RadiusRule,
    TransportBall,
)
from ambiset.model.cost import Cost, Metric, ScaledCost, compute_conjugate_exponent
from ambiset.model.decision_loss import DecisionLoss
from ambiset.model.design import Design, compute_exposure_offset
from ambiset.model.equation import INTERCEPT_NAME, EstimatingEquation
from ambiset.model.expression import Expression
from ambiset.model.fitted import (
    FittedModel,
    Training,
    build_feature_vector,
    format_class,
    get_loss_family,
)
from ambiset.model.linear_loss import LinearLoss
from ambiset.model.loss import Loss, MarginLoss, ResidualLoss, ScoreLoss
from ambiset.model.reweighting import DivergenceBall, ReweightingSet
from ambiset.model.trimming import Level, LevelRule, TrimmingSet
from ambiset.numerics.arrays import Array, mean_and_sd, row_blocks, weighted_gram, weighted_median
from ambiset.numerics.norms import compute_lp_norm
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.numerics.trimming import (
    MASS_TOLERANCE,
    compute_tail_weights,
    compute_trimmed_mean,
    compute_trimming_threshold,
    compute_trimming_weights,
    is_trimmed,
)
from ambiset.numerics.weighted_sample import WeightedSample, compute_effective_size, take_weights
from ambiset.plugin.component import Component
from ambiset.plugin.options import (
    FilePath,
    Label,
    Names,
    Number,
    Options,
    Positive,
    Probability,
    Share,
    allow_keywords,
)
from ambiset.plugin.registry import Registry, hookimpl, load_registry
from ambiset.plugin.secret_url import SecretUrl
from ambiset.plugin.slot import Slot
from ambiset.problems.base import Guarantee, Problem, Solution, qualify_value
from ambiset.problems.fit import FitProblem, Penalty
from ambiset.problems.moment import Moment
from ambiset.problems.stochastic import StochasticProblem
from ambiset.result.result import Result
from ambiset.result.result_input import ResultInput
from ambiset.result.summary import format_value
from ambiset.runtime.memory import require_memory
from ambiset.runtime.progress import track_progress
from ambiset.runtime.threads import get_core_count, thread_map
from ambiset.runtime.time_limit import check_time_limit, get_seconds_left, limit_time
from ambiset.solving.solver import Solver
from ambiset.solving.splitter import Split, SplitInput, Splitter
from ambiset.spec.model import Spec
from ambiset.task import Answer, Evaluation, Exhibit, Figure, Task
from ambiset.workflows.steps_result import StepsResult
from ambiset.workflows.sweep_result import SweepResult

__all__ = [
    "INTERCEPT_NAME",
    "MASS_TOLERANCE",
    "MEMBERSHIP_TOLERANCE",
    "Ambiguity",
    "AmbisetError",
    "Answer",
    "Array",
    "Ball",
    "Column",
    "ColumnOverview",
    "ColumnType",
    "Commented",
    "Component",
    "Context",
    "Cost",
    "DataError",
    "DecisionLoss",
    "Design",
    "Distribution",
    "DivergenceBall",
    "Encoding",
    "EstimatingEquation",
    "Evaluation",
    "Exhibit",
    "Expression",
    "Figure",
    "FileOptions",
    "FilePath",
    "FileReader",
    "Filter",
    "FitProblem",
    "FittedModel",
    "FixedRadius",
    "Grid",
    "Guarantee",
    "IndexedFrame",
    "Inputs",
    "Label",
    "Labels",
    "Level",
    "LevelRule",
    "LinearLoss",
    "Loss",
    "MarginLoss",
    "Metric",
    "Moment",
    "Names",
    "Needs",
    "Number",
    "Options",
    "Penalty",
    "Perturbation",
    "Positive",
    "Probability",
    "Problem",
    "Quantiles",
    "Radius",
    "RadiusRule",
    "Reader",
    "Registry",
    "ResidualLoss",
    "Result",
    "ResultInput",
    "ReweightingSet",
    "RiskMeasure",
    "Sample",
    "Scale",
    "ScaledCost",
    "ScoreLoss",
    "SecretUrl",
    "Settled",
    "Share",
    "Slot",
    "Solution",
    "SolveError",
    "Solver",
    "Source",
    "Spec",
    "SpecError",
    "Split",
    "SplitInput",
    "Splitter",
    "StepsResult",
    "StochasticProblem",
    "SweepResult",
    "TableOverview",
    "Task",
    "TimeLimitError",
    "Training",
    "Transform",
    "TransportBall",
    "TrimmingSet",
    "UnboundedError",
    "WeightedSample",
    "allow_keywords",
    "build_feature_vector",
    "build_profile",
    "check_time_limit",
    "compute_conjugate_exponent",
    "compute_effective_size",
    "compute_exposure_offset",
    "compute_lp_norm",
    "compute_tail_weights",
    "compute_trimmed_mean",
    "compute_trimming_threshold",
    "compute_trimming_weights",
    "format_class",
    "format_names",
    "format_value",
    "get_core_count",
    "get_loss_family",
    "get_seconds_left",
    "hookimpl",
    "is_trimmed",
    "limit_time",
    "load_registry",
    "mean_and_sd",
    "qualify_value",
    "read_matrix",
    "require_memory",
    "row_blocks",
    "run",
    "suggest_match",
    "take_weights",
    "thread_map",
    "track_progress",
    "weighted_gram",
    "weighted_median",
]
