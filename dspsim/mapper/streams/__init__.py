"""Map streams of frames, and several networks on one chip."""
