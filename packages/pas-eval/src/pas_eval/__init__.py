"""Score stored embeddings, or arrays, on few-shot tasks. This package never imports torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
