"""What held-out patients decided, and how it was decided."""

from tfp_uq.policy.rule import Policy

__all__ = ["Policy"]
