"""Runs agents over any store. docs/design.md explains how the parts fit."""
