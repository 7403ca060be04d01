"""Which files a model may name as its external weights.

A model is untrusted, so it may only name files in its own folder. Such a file may be a symbolic
link, but only to where the model itself is stored.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# huggingface_hub links each file of a snapshot to the `blobs` of its repository. Newer releases
# link those on to a store that all repositories share, and mark that store with this file.
_SHARED_STORE_MARK = ".huggingface-shared-blobs"
_IN_REPOSITORY = re.compile(r"(.*)/([a-z]+--[^/]+)/(?:snapshots|blobs)/.+", re.DOTALL)
_IN_SHARED_STORE = re.compile(r"(.*)/blobs/[0-9a-f]{2}/[0-9a-f]+", re.DOTALL)
_IN_SNAPSHOT = re.compile(r"/models--([^/]+)/snapshots/([^/]+)/(.+)")
_MOST_LINKS = 40


def allowed_file(model: Path, location: str) -> Path | None:
    """The real path of the file that `model` calls `location`, or None if it may not read that."""
    if "\0" in location or os.path.isabs(location):
        return None
    folder = model.parent.resolve()
    # A model saved on Windows may separate folders with backslashes.
    named = Path(os.path.normpath(folder / location.replace("\\", "/")))
    if not named.is_relative_to(folder):
        return None
    file = Path(os.path.realpath(named))
    stores = (folder, model.resolve().parent, *_hub_stores(model))
    return file if any(map(file.is_relative_to, stores)) else None


def way_to_get(file: Path) -> str:
    """huggingface_hub fetches one file at a time, so the weights of a model are easily left out."""
    if found := _IN_SNAPSHOT.search(file.as_posix()):
        repository, revision, name = found.groups()
        call = f"{repository.replace('--', '/')!r}, {name!r}, revision={revision!r}"
        return f"download it with huggingface_hub.hf_hub_download({call})"
    return "copy that file along with the model"


def _hub_stores(model: Path) -> Iterator[Path]:
    """The folders of blobs of any huggingface_hub cache that the model lies in or is linked to.

    They are not resolved, so a folder of that name that is itself a link opens up nothing.
    """
    for path in map(Path.as_posix, _links_from(model)):
        if found := _IN_REPOSITORY.fullmatch(path):
            yield Path(f"{found[1]}/{found[2]}/blobs")
        if found := found or _IN_SHARED_STORE.fullmatch(path):
            shared = Path(f"{found[1]}/blobs")
            if os.path.isfile(shared / _SHARED_STORE_MARK):
                yield shared


def _links_from(path: Path) -> Iterator[Path]:
    """The path, and then the target of each link on the way to its file."""
    for _ in range(_MOST_LINKS):
        path = path.parent.resolve() / path.name
        yield path
        if not os.path.islink(path):
            return
        path = path.parent / path.readlink()
