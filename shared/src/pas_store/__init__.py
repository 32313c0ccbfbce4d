"""The store of embeddings that pas-train writes and pas-eval reads. See docs/formats.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
