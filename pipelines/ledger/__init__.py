"""Measuring pieces, sampling them, and running rules over their ledgers."""
