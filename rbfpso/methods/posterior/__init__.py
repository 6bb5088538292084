"""What a small table says about every point in its range, and how surely. See `ensemble.py`."""
