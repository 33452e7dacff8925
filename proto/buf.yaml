version: v2
lint:
  # The protocol fixes the names of its services and messages, which STANDARD would judge.
  use: [BASIC]
