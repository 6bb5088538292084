"""Learning a plant's observer. What it does when it runs is in `rbfpso.model.observer`."""

from rbfpso.methods.observer.learning import with_observer, with_untuned_observer

__all__ = ["with_observer", "with_untuned_observer"]
