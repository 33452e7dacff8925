"""Lets a handler hand work to another agent. docs/delegation.md has the rules."""
