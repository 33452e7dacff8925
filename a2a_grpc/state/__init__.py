"""The task state machine and the log that drives it. Nothing here does I/O, reads a clock or makes an id."""
