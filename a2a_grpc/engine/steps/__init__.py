"""What lets a handler start again and go on as if it had not stopped. docs/delegation.md has the rules."""
