"""Push notifications: a job queue on each task's log."""
