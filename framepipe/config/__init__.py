"""YAML, keywords and flags into one frozen, validated `Config`. Imports no torch."""
