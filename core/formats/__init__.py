"""Other formats, translated to ours."""
