"""Stages, and the runners, scratch and progress that they need."""
