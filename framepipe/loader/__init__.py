"""Threads, bounded read-ahead, order and shutdown.

A `Pipeline` makes a `Loop` for each epoch. The loop has a `Feed` for each source, which plans `Job`s
ahead of the consumer; `Workers` run them, and the consumer's own thread assembles each batch.
"""
