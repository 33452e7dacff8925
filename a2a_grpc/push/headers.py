"""The headers that a notification carries besides Authorization."""

TOKEN_HEADER = "X-A2A-Notification-Token"
# Rises with each notification of one config, with gaps, and is the same on a repeat.
SEQUENCE_HEADER = "X-A2A-Notification-Sequence"
CONFIG_HEADER = "X-A2A-Notification-Config"
