"""Plants with hidden states: the system, its fit and the search for its form."""
