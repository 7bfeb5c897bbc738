"""Training loops: plain functions of tensors and a config, which also run without Ray."""
