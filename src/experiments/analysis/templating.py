from experiments.pages.page import filled

__all__ = ["filled"]
