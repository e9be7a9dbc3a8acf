"""The private Ray of a sweep on one machine."""
