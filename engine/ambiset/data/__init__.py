"""Files and frames to samples."""
