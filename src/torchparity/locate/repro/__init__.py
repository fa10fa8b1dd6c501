"""Scripts that show a culprit's fault without torchparity."""
