"""DANRL-ANE: the default model, and the published one."""
