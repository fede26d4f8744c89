"""Pretraining.

`api` checks what was asked for and makes a `RunConfig`. A `Session` builds the model and gives
Lightning the `Pretraining` module, which calls a plain `TrainingStep` until the clock stops.
"""
