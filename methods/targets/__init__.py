"""Changes to what the value is fitted to."""
