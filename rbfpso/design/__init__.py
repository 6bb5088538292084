"""Design methods. Each is a function `design(data, options, progress) -> Design`."""
