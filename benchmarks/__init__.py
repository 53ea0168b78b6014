"""Speed and accuracy figures for the manual."""

import dspsim  # noqa: F401  # before onnxruntime, whose usage reports it turns off
