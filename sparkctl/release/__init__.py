"""What a play asks for, what that resolves to on a host, and how two releases differ."""
