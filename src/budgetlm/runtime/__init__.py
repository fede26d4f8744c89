"""The machine underneath a run: its devices, its processes and the libraries that drive them."""
