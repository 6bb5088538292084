from rbfpso.methods.auto.few_points import has_few_points as needs_teacher  # noqa: F401
