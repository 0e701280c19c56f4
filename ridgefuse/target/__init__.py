"""The Target: all that offline work needs to know about a device."""
