"""Learn tags from your own images and tag the rest, on a laptop or a Dask cluster."""

import lazy_loader

__version__ = "0.4.0"

# Importing the stack takes seconds, so each name in __init__.pyi loads its module on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
