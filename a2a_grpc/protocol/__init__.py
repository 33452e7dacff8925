"""The protocol itself: states, the log and its fold, values, validation and the wire formats. Nothing here does I/O."""
