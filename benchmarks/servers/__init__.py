"""The servers under test. Each runs the behaviour that script.py describes."""
