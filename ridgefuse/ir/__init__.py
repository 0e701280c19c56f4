"""The intermediate representations, from index algebra to the manifest that a device replays."""
