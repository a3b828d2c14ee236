"""Writing a result's tags to sidecars, and taking them back."""
