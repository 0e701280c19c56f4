"""Files: whole writes, outputs that destroy nothing, and the cache folder."""

from ridgefuse.files.atomic import locked, replacing
from ridgefuse.files.cache import cache_folder, read_cached, write_cached

__all__ = ["cache_folder", "locked", "read_cached", "replacing", "write_cached"]
