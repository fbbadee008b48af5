"""The part of `megengine.core` that models use."""
