"""Everything that times or checks work on a device."""
