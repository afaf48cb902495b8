"""The release number, which model files record."""

__version__ = "0.3.0"
