"""The former home of `rbfpso.methods.transform_choice`."""

from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.transform_choice import judged_by_shares, with_best_transforms
from rbfpso.model import Flags

__all__ = ["judged_by_shares", "with_logs"]


def with_logs(data: TrainingSet, relative: Flags, on_a_chip: bool = False) -> TrainingSet:
    return with_best_transforms(data, relative, slowness=0.24 * on_a_chip)
