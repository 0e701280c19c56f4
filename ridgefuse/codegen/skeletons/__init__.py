"""The ways to spread a kernel over a device, and their schedules."""
