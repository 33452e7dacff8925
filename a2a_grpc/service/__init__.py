"""The protocol's operations. Every binding calls these, so validation and authorization happen once."""
