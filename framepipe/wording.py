"""Numbers, lists and quotations in messages."""


def counted(number: int, noun: str) -> str:
    """Such as 'no faults', '1 fault' and '1,200 faults'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if number else f"no {noun}s"


def some(names: list[str], total: int | None = None) -> str:
    """The first few of `names`, and how many more there are."""
    more = (len(names) if total is None else total) - 5
    return ", ".join(names[:5]) + (f" and {more:,} more" if more > 0 else "")


def quoted(text: str) -> str:
    """As `repr`, but a path's backslashes stay single."""
    return repr(text).replace("\\\\", "\\")
