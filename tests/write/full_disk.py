import errno
import os
import sys

from framepipe.write import atomic


def fill_disk(patch, *, when):
    """Fail each draft for which `when(how many have been named)` holds, as a full disk does."""
    drafts, draft_name = [], atomic.draft_name

    def filling(folder):
        drafts.append(name := draft_name(folder))
        if not when(len(drafts)):
            return name
        if sys.platform != "linux":
            return os.path.join(name, "missing")
        os.symlink("/dev/full", name)
        return name

    patch.setattr(atomic, "draft_name", filling)
    if sys.platform != "linux":  # no device is always full, so a missing folder's error stands in
        patch.setattr(atomic, "DISK_FULL", (errno.ENOENT,))
