"""Runners whose workers share only storage with the driver."""
