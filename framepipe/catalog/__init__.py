"""Which file and frame makes each sample, as arrays. Decodes no pixel and imports no torch."""
