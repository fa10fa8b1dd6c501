"""Every private torch API that torchparity uses. Each has a canary test."""
