"""The fine-tuning loop and its batches."""
