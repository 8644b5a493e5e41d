"""Saving and loading, behind `fluid.io` and `CheckpointManager`. The bytes and the commit protocol are in C++."""
