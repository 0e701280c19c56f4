"""A kernel as loops over flat memory, and the parts from which skeletons build Programs."""
