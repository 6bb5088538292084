"""The C header: its plan, its float and integer constants, and the text around them."""
