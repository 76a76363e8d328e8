"""`python -m framepipe`, which is also how torchrun starts it."""

import sys

from framepipe.cli import main

if __name__ == "__main__":
    sys.exit(main())
