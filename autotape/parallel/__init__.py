"""The parallel device: one program on several devices, in one or several processes."""
