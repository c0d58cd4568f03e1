"""Atomic writes, what we wrote, tables, and progress."""
