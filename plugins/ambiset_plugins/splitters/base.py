"""What the built-in splitters share."""

import math
from dataclasses import replace

import numpy as np

from ambiset import Array, Sample, Split, Splitter
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.statistics.resampling import ObservationCounts


class BuiltinSplitter(Splitter):
    """A splitter whose standard error allows for `data.cluster` and for serial correlation."""

    def get_sampling_scheme(self, sample: Sample, split_indices: Array) -> SamplingScheme:
        return SamplingScheme.from_sample(sample)

    def estimate_standard_error(
        self, terms: Array, sample: Sample, split_indices: Array
    ) -> float | None:
        scheme = self.get_sampling_scheme(sample, split_indices)
        if scheme.unit_count <= 1:
            return None
        scheme = replace(scheme, is_timed=scheme.is_timed or self.is_sequential)
        blocks, _ = scheme.estimate_mean_covariance(terms[:, None])
        return math.sqrt(blocks.covariance[0, 0])


def make_split(name: str, is_held_out: Array) -> Split:
    """Return the split that trains on every row outside the mask `is_held_out`."""
    return Split(name, np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))


def make_count_split(name: str, observations: ObservationCounts, held_out_counts: Array) -> Split:
    """Return the split that holds out `held_out_counts[i]` of the observations of row i."""
    training, training_mass = observations.make_subset(observations.counts - held_out_counts)
    held_out, held_out_mass = observations.make_subset(held_out_counts)
    return Split(name, training, held_out, training_mass, held_out_mass)


def get_strata(sample: Sample) -> Array:
    """Return each row's class, or zeros if the target has no classes."""
    has_classes = sample.y is not None and sample.encoding.classes
    return np.asarray(sample.y) if has_classes else np.zeros(len(sample.rows))
