"""Three replicas under load and seeded faults, and a checker of what their clients saw. Run it with `make chaos`."""
