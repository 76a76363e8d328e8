"""Numbers in sentences."""


def counted(number: int, noun: str) -> str:
    """Such as 'no faults', '1 fault' and '1,200 faults'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if number else f"no {noun}s"
