"""Agent cards."""
