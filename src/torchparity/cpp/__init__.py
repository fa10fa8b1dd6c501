"""Building libtorch modules and running them in a process of their own. Nothing is judged here."""
