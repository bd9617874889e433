"""Beam's runner on one machine."""
