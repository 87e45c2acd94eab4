"""Taking zip archives apart and putting them together again, with checksums that fit."""

import io
import zipfile


def as_bytes(write, value):
    buffer = io.BytesIO()
    write(value, buffer)
    return buffer.getvalue()


def entries_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, method=zipfile.ZIP_STORED):
    """Leaves out an entry whose content is None."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in entries.items():
            if content is not None:
                archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def with_entry(data, ending, change, method=zipfile.ZIP_STORED):
    entries = entries_of(data)
    return zipped(entries | {name: change(entries[name]) for name in entries if name.endswith(ending)}, method)
