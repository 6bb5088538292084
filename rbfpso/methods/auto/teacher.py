from types import SimpleNamespace

from rbfpso.methods.posterior.sensor_law import LawSettings as Teaching  # noqa: F401
from rbfpso.methods.posterior.sensor_law import SensorLaw


class Teacher(SensorLaw):
    def predict(self, x):
        mean, std, _ = super().predict(x)
        return SimpleNamespace(mean=mean, doubt=std, unseen=0 * std)
