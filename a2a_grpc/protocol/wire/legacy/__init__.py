"""Protocol 0.3, as translations to and from the 1.0 messages. Nothing outside `wire` holds a 0.3 shape."""
