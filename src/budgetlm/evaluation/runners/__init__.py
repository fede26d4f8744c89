"""The ways to score a model on a task: fine-tuning, a linear probe, or zero-shot."""
