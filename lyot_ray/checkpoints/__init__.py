"""Weights on disk: our format, which ones are kept, other formats, and export."""
