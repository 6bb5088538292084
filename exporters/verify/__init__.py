"""Build and run a model's exports, and compare their answers with Python's."""

from rbfpso.exporters.verify.runner import Runner
from rbfpso.exporters.verify.targets import CHIPS
from rbfpso.exporters.verify.trial import Verdict

__all__ = ["CHIPS", "Runner", "Verdict"]
