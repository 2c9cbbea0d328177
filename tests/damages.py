"""Ways in which a checkpoint's folder goes bad."""

import hashlib
import io
import json
import pickle
import zipfile
from pathlib import Path

import torch


class Marker:
    """Unpickled, it makes an empty file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def flip_a_weight(checkpoint):
    path = max(checkpoint.glob("*.distcp"))
    item = max(
        (each for each in _items(checkpoint) if each.relative_path == path.name), key=lambda i: i.length
    )
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(io.BytesIO(content[item.offset : item.offset + item.length])) as archive:
        values = archive.read(next(name for name in archive.namelist() if name.endswith("data/0")))
    content[content.index(values, item.offset) + len(values) // 2] ^= 1
    path.write_bytes(content)


def plant_in_the_index(checkpoint):
    _rewrite(checkpoint / ".metadata", pickle.dumps(Marker(checkpoint / "marker")))


def plant_in_a_tensor(checkpoint):
    index, planted = pickle.loads((checkpoint / ".metadata").read_bytes()), io.BytesIO()
    torch.save(Marker(checkpoint / "marker"), planted)
    item = next(iter(index.storage_data.values()))
    path = checkpoint / item.relative_path
    item.offset, item.length = path.stat().st_size, len(planted.getvalue())
    _rewrite(path, path.read_bytes() + planted.getvalue())
    _rewrite(checkpoint / ".metadata", pickle.dumps(index))


def _items(checkpoint):
    return pickle.loads((checkpoint / ".metadata").read_bytes()).storage_data.values()


def _rewrite(path, content):
    """With a checksum to match, as whoever made the folder could give it."""
    path.write_bytes(content)
    about = json.loads(path.with_name("ringwood.json").read_text())
    about.get("sha256", {})[path.name] = hashlib.sha256(content).hexdigest()
    path.with_name("ringwood.json").write_text(json.dumps(about))


KINDS = {
    "a flipped bit": flip_a_weight,
    "a pickle for an index": plant_in_the_index,
    "a pickle for a tensor": plant_in_a_tensor,
    "a lost file": lambda checkpoint: (checkpoint / "ringwood.json").unlink(),
}
