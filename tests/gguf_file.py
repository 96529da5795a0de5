"""GGUF as plain values, so that tests can write files in ways that tfx's own writer never does."""

import io
import struct
from dataclasses import dataclass, replace
from pathlib import Path

# A value is (code, content): a code of `struct`, "s" for bytes, or "a" for (the elements' code, their contents).
CODES = "BbHhIif?saQqd"


def pack(code, content):
    if code == "s":
        return pack("Q", len(content)) + content
    if code == "a":
        kind, elements = content
        return struct.pack("<IQ", CODES.index(kind), len(elements)) + b"".join(pack(kind, one) for one in elements)
    return struct.pack(f"<{code}", content)


def unpack(code, file):
    if code == "s":
        return file.read(unpack("Q", file))
    if code == "a":
        kind = CODES[unpack("I", file)]
        return kind, [unpack(kind, file) for _ in range(unpack("Q", file))]
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


@dataclass(frozen=True)
class Gguf:
    keys: dict
    tensors: dict  # of (shape, format, bytes)

    @staticmethod
    def read(path):
        """Of a file as llama.cpp writes it: aligned to 32 bytes, with its tensors in order."""
        file, keys, entries = io.BytesIO(path.read_bytes()[8:]), {}, []
        tensor_count, key_count = unpack("Q", file), unpack("Q", file)
        for _ in range(key_count):
            name, code = unpack("s", file).decode(), CODES[unpack("I", file)]
            keys[name] = (code, unpack(code, file))
        for _ in range(tensor_count):
            name, shape = unpack("s", file).decode(), [unpack("Q", file) for _ in range(unpack("I", file))]
            entries.append((name, shape, unpack("I", file), unpack("Q", file)))
        file.read(-(8 + file.tell()) % 32)
        data = file.read()
        spans = zip(entries, [*(offset for *_, offset in entries[1:]), None], strict=True)
        return Gguf(keys, {name: (shape, kind, data[start:end]) for (name, shape, kind, start), end in spans})

    def with_keys(self, keys):
        return replace(self, keys=self.keys | keys)

    def greedy(self):
        """The same model, asking for its best token whenever the caller sets no temperature."""
        return self.with_keys({"general.sampling.temp": ("f", 0)})

    def encode(self, version=3):
        """The tensors' data lies in the order of their names, whatever the order of their entries."""
        alignment, data, offsets = self.keys.get("general.alignment", ("I", 32))[1], b"", {}
        for name in sorted(self.tensors):
            data += bytes(-len(data) % alignment)
            offsets[name] = len(data)
            data += self.tensors[name][2]
        header = b"GGUF" + struct.pack("<IQQ", version, len(self.tensors), len(self.keys))
        for name, (code, content) in self.keys.items():
            header += pack("s", name.encode()) + pack("I", CODES.index(code)) + pack(code, content)
        for name, (shape, kind, _) in self.tensors.items():
            header += pack("s", name.encode()) + struct.pack(
                f"<I{len(shape)}QIQ", len(shape), *shape, kind, offsets[name]
            )
        return header + bytes(-len(header) % alignment) + data

    def split(self, stem, part_of):
        """Writes the parts that llama-gguf-split would, with each tensor in `part_of(name)`. Returns their paths."""
        count = 1 + max(map(part_of, self.tensors))
        totals = {"split.count": ("H", count), "split.tensors.count": ("i", len(self.tensors))}
        paths = [Path(f"{stem}-{part + 1:05}-of-{count:05}.gguf") for part in range(count)]
        for part, path in enumerate(paths):
            keys = ({} if part else self.keys) | totals | {"split.no": ("H", part)}
            own = {name: tensor for name, tensor in self.tensors.items() if part_of(name) == part}
            path.write_bytes(Gguf(keys, own).encode())
        return paths
