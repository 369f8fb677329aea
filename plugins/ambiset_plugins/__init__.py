"""Everything built in. It registers as any plugin does, and uses only ambiset's public names.

These modules load at start-up, so they import numba, SciPy, HiGHS and CVXPY on first use.
"""

from ambiset import Component, FixedRadius, hookimpl
from ambiset_plugins.ambiguities.chi_square import ChiSquare
from ambiset_plugins.ambiguities.cvar import Cvar
from ambiset_plugins.ambiguities.groups import Groups
from ambiset_plugins.ambiguities.total_variation import TotalVariation
from ambiset_plugins.ambiguities.trimming import Trimming
from ambiset_plugins.ambiguities.wasserstein import Wasserstein
from ambiset_plugins.costs.mahalanobis import Mahalanobis
from ambiset_plugins.costs.matrix import CostMatrix
from ambiset_plugins.costs.norm import Norm
from ambiset_plugins.equations.instrumental_variables import InstrumentalVariables
from ambiset_plugins.level_rules.auto import AutoLevel
from ambiset_plugins.level_rules.penalised import PenalisedLevel
from ambiset_plugins.losses.deviance import Gamma, Poisson
from ambiset_plugins.losses.formula import FormulaLoss
from ambiset_plugins.losses.multinomial import Multinomial
from ambiset_plugins.losses.piecewise import (
    Absolute,
    EpsilonInsensitive,
    Hinge,
    PiecewiseLinear,
    Quantile,
)
from ambiset_plugins.losses.smooth import Huber, Logistic, Squared, SquaredHinge
from ambiset_plugins.losses.zero_one import ZeroOne
from ambiset_plugins.moments.coefficients import Coefficients
from ambiset_plugins.moments.fairness import Fairness
from ambiset_plugins.moments.mean import Mean
from ambiset_plugins.radius_rules.auto import AutoRadius
from ambiset_plugins.radius_rules.concentration import ConcentrationRadius
from ambiset_plugins.radius_rules.cross_validation import CrossValidation
from ambiset_plugins.radius_rules.finite_sample import FiniteSample
from ambiset_plugins.radius_rules.high_dimensional import HighDimensional
from ambiset_plugins.radius_rules.profile import Profile
from ambiset_plugins.readers.binary import ArrowReader, NumpyReader, ParquetReader
from ambiset_plugins.readers.delimited import CsvReader
from ambiset_plugins.readers.json_records import JsonReader
from ambiset_plugins.readers.sql import SqlReader
from ambiset_plugins.readers.workbook import WorkbookReader
from ambiset_plugins.solvers.auto import AutoSolver
from ambiset_plugins.solvers.concentration import Concentration
from ambiset_plugins.solvers.conic import Cvxpy
from ambiset_plugins.solvers.cutting_plane import CuttingPlane
from ambiset_plugins.solvers.dual_ascent import DualAscent
from ambiset_plugins.solvers.eigendecomposition import Eigendecomposition
from ambiset_plugins.solvers.enumeration import Enumeration
from ambiset_plugins.solvers.highs import Highs
from ambiset_plugins.solvers.line import Line
from ambiset_plugins.solvers.local_search import LocalSearch
from ambiset_plugins.solvers.multinomial_newton import MultinomialNewton
from ambiset_plugins.solvers.network_simplex import NetworkSimplex
from ambiset_plugins.solvers.price_search import PriceSearch
from ambiset_plugins.solvers.primal_dual import PrimalDual
from ambiset_plugins.solvers.reweighting import Minimax
from ambiset_plugins.solvers.second_order import InteriorPoint, Newton
from ambiset_plugins.solvers.semidiscrete import Semidiscrete
from ambiset_plugins.solvers.translation import Translation
from ambiset_plugins.splitters.holdout import Holdout
from ambiset_plugins.splitters.k_fold import KFold
from ambiset_plugins.splitters.leave_group_out import LeaveGroupOut
from ambiset_plugins.splitters.rolling import Rolling
from ambiset_plugins.tasks.align.task import Align
from ambiset_plugins.tasks.cluster.task import Cluster
from ambiset_plugins.tasks.confidence_region.task import ConfidenceRegion
from ambiset_plugins.tasks.covariance.task import Covariance
from ambiset_plugins.tasks.distance.task import Distance
from ambiset_plugins.tasks.fairness_test.task import FairnessTest
from ambiset_plugins.tasks.fit.task import Fit
from ambiset_plugins.tasks.optimize.task import Optimize
from ambiset_plugins.tasks.outliers.task import Outliers
from ambiset_plugins.tasks.portfolio.task import Portfolio
from ambiset_plugins.tasks.predict.task import Predict
from ambiset_plugins.tasks.profile_test.task import ProfileTest
from ambiset_plugins.tasks.risk_bound.task import RiskBound
from ambiset_plugins.tasks.similarity_test.task import SimilarityTest
from ambiset_plugins.tasks.validate_model.task import ValidateModel
from ambiset_plugins.tasks.worst_case.task import WorstCase
from ambiset_plugins.transforms.calendar import Calendar
from ambiset_plugins.transforms.interactions import Interactions
from ambiset_plugins.transforms.kernel import Kernel
from ambiset_plugins.transforms.log import Log
from ambiset_plugins.transforms.rare_levels import RareLevels
from ambiset_plugins.transforms.spline import Spline

COMPONENTS: list[type[Component]] = [
    # ambiguity
    Groups,
    Cvar,
    TotalVariation,
    ChiSquare,
    Trimming,
    Wasserstein,
    # cost
    Mahalanobis,
    CostMatrix,
    Norm,
    # level_rule
    AutoLevel,
    PenalisedLevel,
    # equation
    InstrumentalVariables,
    # loss
    Absolute,
    EpsilonInsensitive,
    Gamma,
    FormulaLoss,
    Hinge,
    Huber,
    Logistic,
    Multinomial,
    PiecewiseLinear,
    Poisson,
    Quantile,
    Squared,
    SquaredHinge,
    ZeroOne,
    # moment
    Coefficients,
    Fairness,
    Mean,
    # radius_rule
    AutoRadius,
    ConcentrationRadius,
    CrossValidation,
    FiniteSample,
    FixedRadius,
    HighDimensional,
    Profile,
    # reader
    ArrowReader,
    NumpyReader,
    ParquetReader,
    CsvReader,
    JsonReader,
    WorkbookReader,
    SqlReader,
    # solver
    Minimax,
    AutoSolver,
    Concentration,
    CuttingPlane,
    Cvxpy,
    DualAscent,
    Eigendecomposition,
    Enumeration,
    Highs,
    InteriorPoint,
    Line,
    LocalSearch,
    MultinomialNewton,
    NetworkSimplex,
    Newton,
    PriceSearch,
    PrimalDual,
    Semidiscrete,
    Translation,
    # splitter
    Holdout,
    KFold,
    LeaveGroupOut,
    Rolling,
    # task
    Align,
    Cluster,
    ConfidenceRegion,
    Covariance,
    Distance,
    FairnessTest,
    Fit,
    Outliers,
    Optimize,
    Portfolio,
    Predict,
    ProfileTest,
    RiskBound,
    SimilarityTest,
    ValidateModel,
    WorstCase,
    # transform
    Calendar,
    Interactions,
    Kernel,
    Log,
    RareLevels,
    Spline,
]


@hookimpl
def ambiset_components() -> list[type[Component]]:
    return COMPONENTS
