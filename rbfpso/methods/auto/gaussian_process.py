from rbfpso.methods.posterior.gaussian_process import Prior  # noqa: F401
