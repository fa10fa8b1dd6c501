"""`sim`, an accelerator that needs no hardware. It models no vendor's product.

It is a real torch device: its tensors do not mix with the CPU's, and its matrix products and
convolutions round differently. `check(..., on="sim")` needs no set-up. `install` is for direct use.
"""

from torchparity.sim.device import install, is_installed

__all__ = ["install", "is_installed"]
