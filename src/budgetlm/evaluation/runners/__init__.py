"""Running one task seed by seed, and the usual way to run a seed: fine-tuning."""
