"""What a case can be. Each kind of input has its own folder."""
