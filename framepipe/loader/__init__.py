"""When each frame is read and decoded, within what memory, and how frames become batches.

docs/architecture.md follows a frame through these modules.
"""
