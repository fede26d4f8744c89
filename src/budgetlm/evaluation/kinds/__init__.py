"""How each kind of task is put to an encoder: its input, head, loss and answers."""
