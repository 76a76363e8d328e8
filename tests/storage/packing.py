"""Archives as users' programs write them."""

import io
import tarfile
import zipfile
from unittest import mock


def files_in(folder):
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def write_tar(path, files, format=tarfile.PAX_FORMAT, lead="", mode="w"):
    """A value is a file's bytes, or a link's type and target."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format, encoding="utf-8") as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(lead + name)
            if isinstance(data, bytes):
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
            else:
                info.type, info.linkname = data
                tar.addfile(info)
    return path


def write_zip(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def write_streamed_zip64(path, files):
    """Sizes follow the data, and a member's two headers differ in length."""

    class Pipe(io.RawIOBase):
        def write(self, data):
            return file.write(data)

    with (
        path.open("wb") as file,
        mock.patch("zipfile.ZIP64_LIMIT", 1000),
        zipfile.ZipFile(Pipe(), "w") as out,
    ):
        for number, (name, data) in enumerate(files.items()):
            with out.open(name, "w", force_zip64=len(data) > 900 or bool(number % 2)) as member:
                member.write(data)
    return path


PACKERS = {
    "ustar.tar": lambda path, files: write_tar(path, files, tarfile.USTAR_FORMAT),
    "gnu.tar": lambda path, files: write_tar(path, files, tarfile.GNU_FORMAT, "./"),
    "pax.TAR": write_tar,
    "stored.zip": write_zip,
    "deflated.zip": lambda path, files: write_zip(path, files, zipfile.ZIP_DEFLATED),
    "zip64.zip": write_streamed_zip64,
}
