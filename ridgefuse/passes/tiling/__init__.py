"""Which schedule a kernel gets, and what it then costs."""
