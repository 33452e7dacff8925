"""The commands that call an agent."""
