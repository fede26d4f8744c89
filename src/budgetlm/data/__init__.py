"""From people's files to sequences of token ids. Only `spelling` imports torch."""
