"""From a Model to C and ONNX."""
