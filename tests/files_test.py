"""Files as users have them: the ordinary ones in all their spellings, and the broken ones."""

import json
import math
import random
import re
import resource
import shutil
import struct
import unittest
from dataclasses import replace

from commands import DATA, QWEN, SANITIZED, CommandTest, tfx
from gguf_file import Gguf, pack

LLAMA = DATA / "models/llama.gguf"
TEXT_FORMS = {
    "a byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n") + "\n",
    "no final newline": lambda text: text.rstrip("\n"),
    "all of those": lambda text: "\ufeff\r\n" + text.rstrip("\n").replace("\n", "\r\n\r\n"),
}


class OrdinaryGguf(CommandTest):
    def check(self, model, **options):
        (self.folder / "model.gguf").write_bytes(model.encode(**options))
        self.check_model(self.folder / "model.gguf", LLAMA)

    def test_both_versions_at_any_alignment(self):
        for version, alignment in ((2, 1), (2, 8), (3, 24), (3, 4096)):
            with self.subTest(version=version, alignment=alignment):
                self.check(Gguf.read(LLAMA).with_keys({"general.alignment": ("I", alignment)}), version=version)

    def test_keys_and_tensors_in_any_order(self):
        model = Gguf.read(LLAMA).with_keys({"general.alignment": ("I", 64)})
        for seed in range(3):
            shuffled = (random.Random(seed).sample([*part.items()], len(part)) for part in (model.keys, model.tensors))
            self.check(Gguf(*map(dict, shuffled)))

    def test_any_integer_type_whose_value_fits(self):
        model = Gguf.read(LLAMA)
        for code in "BbHhIiQq":
            limit = 256 ** struct.calcsize(code) // 2
            keys = {name: (code, value) for name, (old, value) in model.keys.items() if old == "I" and value < limit}
            keys["tokenizer.ggml.token_type"] = ("a", (code, model.keys["tokenizer.ggml.token_type"][1][1]))
            with self.subTest(code=code):
                self.check(model.with_keys(keys))
                self.check_same_tokens(self.folder / "model.gguf", LLAMA)

    def test_an_array_with_an_entry_for_each_layer(self):
        model = Gguf.read(LLAMA)
        names = [f"llama.{name}" for name in ("feed_forward_length", "attention.head_count", "attention.head_count_kv")]
        self.check(model.with_keys({name: ("a", ("i", [model.keys[name][1]] * 2)) for name in names}))

    def test_unknown_keys(self):
        values = [("Q", 2**64 - 1), ("d", float("nan")), ("?", True), ("s", b"\xff\0"), ("a", ("s", []))]
        values += [("a", ("a", [("h", [1, 2]), ("a", [("s", [b"x"])])]))]
        keys = {f"{owner}.unknown {i}": value for i, value in enumerate(values) for owner in ("llama", "général")}
        self.check(Gguf.read(LLAMA).with_keys(keys))

    def test_any_part_of_a_split_model_by_any_path(self):
        (self.folder / "mes modèles").mkdir()
        parts = Gguf.read(LLAMA).split(self.folder / "mes modèles/模型 {0} [a]", lambda name: len(name) % 3)
        (self.folder / "latest").symlink_to(parts[1])
        (self.folder / "elsewhere").symlink_to(parts[0].parent)
        for path in (*parts, self.folder / "latest", self.folder / "elsewhere" / parts[2].name):
            self.check_model(path, LLAMA)

    def test_links_into_a_store_as_in_hugging_face_s_cache(self):
        (self.folder / "snapshot").mkdir()
        parts = Gguf.read(LLAMA).split(self.folder / "model", lambda name: len(name) % 3)
        for number, source in enumerate([*parts, *(DATA / "hf/llama").iterdir()]):
            shutil.copy(source, self.folder / f"blob{number}")
            (self.folder / "snapshot" / source.name).symlink_to(f"../blob{number}")
        self.check_model(self.folder / "snapshot" / parts[1].name, LLAMA)
        self.check_model(self.folder / "snapshot", LLAMA)


class OrdinaryText(CommandTest):
    def in_each_form(self, text, check):
        for name, form in TEXT_FORMS.items():
            (self.folder / "text").write_bytes(form(text).encode())
            with self.subTest(form=name):
                check(self.folder / "text")

    def test_the_json_files_of_a_folder(self):
        for name, form in TEXT_FORMS.items():
            folder = shutil.copytree(DATA / "hf/qwen3moe", self.folder / name)
            for path in folder.glob("*.json"):
                path.write_bytes(form(path.read_text()).encode())
            with self.subTest(form=name):
                self.check_model(folder, DATA / "models/qwen3moe")
                self.check_same_tokens(folder, DATA / "models/qwen3moe.gguf")

    def test_configs_as_transformers_4_saves_them(self):
        configs = sorted((DATA / "configs4").iterdir())
        self.assertEqual(len(configs), 16)
        for config in configs:
            folder = shutil.copytree(DATA / "odd" / config.stem, self.folder / config.stem)
            shutil.copy(config, folder / "config.json")
            with self.subTest(model=config.stem):
                self.check_model(folder, DATA / "odd" / config.stem)

    def test_numbers_that_python_writes_and_json_lacks(self):
        folder = shutil.copytree(DATA / "odd/llama", self.folder / "llama")
        config = json.loads((folder / "config.json").read_text())
        config |= {"note": 'NaN " Infinity \\', "limits": [-math.inf, math.inf], "loss": math.nan}
        (folder / "config.json").write_text(json.dumps(config))
        self.check_model(folder, DATA / "odd/llama")
        (folder / "config.json").write_text(json.dumps(config | {"rms_norm_eps": math.inf}))
        self.check_fails(1, "is 'Infinity', where a number is needed", "run", "-m", folder, "-p", "x")

    def test_a_token_list(self):
        lines = QWEN.with_suffix(".tokens").read_text().replace(" ", "\n")
        self.in_each_form(lines, lambda path: self.check_model(QWEN, QWEN, tokens=path))

    def test_a_schema_and_a_grammar(self):
        def answers(flag):
            return lambda path: self.assertEqual(self.output("run", "-m", QWEN, "-p", "hi", flag, path), '"é"\n')

        self.in_each_form('{\n  "const": "é"\n}\n', answers("--json-schema-file"))
        self.in_each_form('# one string\nroot ::= quote "é" quote\nquote ::= ["]  # alone\n', answers("--grammar-file"))

    def test_placement_rules(self):
        def reports_both(path):
            log = tfx("info", "-m", QWEN, "--device", "cpu", "--override-tensor-file", path).stderr
            self.assertEqual(re.findall(r"rule '(.*)' matches nothing", log), ["first", "last"])

        self.in_each_form("first=CPU\n# a comment\nattn=CPU\nlast=CPU\n", reports_both)

    def test_a_template_s_context(self):
        (self.folder / "template").write_text("{{ a[1] }}")
        command = ("template", "--template", self.folder / "template", "--context")
        self.in_each_form('{\n"a": [1,\n"é"]\n}\n', lambda path: self.assertEqual(self.output(*command, path), "é"))


def confine():
    """A second of CPU time, which a busy machine does not shorten, and 2 GB. Sanitizers need more of both."""
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))


class Broken(CommandTest):
    def check_refused(self, pattern, model):
        """`model` is a path, a `Gguf` or a file's bytes."""
        if isinstance(model, Gguf | bytes):
            (self.folder / "model.gguf").write_bytes(model if isinstance(model, bytes) else model.encode())
            model = self.folder / "model.gguf"
        with self.subTest(pattern=pattern):
            result = tfx("run", "-m", model, "-p", "hi", "--device", "cpu", preexec_fn=confine)
            self.assertEqual((result.returncode, result.stdout), (1, ""), result.stderr)
            self.assertIn(model.name, result.stderr)
            self.assertRegex(result.stderr, pattern)

    def folder_with(self, name, content):
        shutil.rmtree(self.folder / "folder", ignore_errors=True)
        folder = shutil.copytree(DATA / "hf/llama", self.folder / "folder")
        (folder / name).write_bytes(content)
        return folder

    def test_a_cut_download(self):
        whole, weights = LLAMA.read_bytes(), (DATA / "hf/llama/model.safetensors").read_bytes()
        self.check_refused(f"cut.* {len(whole)} .* 50000", whole[:50_000])
        self.check_refused(f"cut.* {len(weights)} .* 50000", self.folder_with("model.safetensors", weights[:50_000]))
        self.check_refused("cut", whole[:2000])

    def test_a_gigabyte_of_a_download_of_sixteen(self):
        path = self.folder / "large.gguf"
        path.write_bytes(Gguf(Gguf.read(LLAMA).keys, {"token_embd.weight": ([2**16, 2**16], 0, b"")}).encode())
        expected = path.stat().st_size + 2**34
        with path.open("ab") as file:
            file.truncate(10**9)
        self.check_refused(f"cut.* {expected} .* 1000000000", path)

    def test_what_arrives_in_place_of_a_model(self):
        pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1\n"
        impostors = {
            "Git LFS": pointer,
            "web page": b"\n<!DOCTYPE html>\n<html>",
            "Entry not found": b"Entry not found",
        }
        for pattern, content in (impostors | {"empty": b"", "unfinished": bytes(9999)}).items():
            self.check_refused(pattern, content)
            self.check_refused(pattern, self.folder_with("model.safetensors", content))
        self.check_refused("config.json.*web page", self.folder_with("config.json", impostors["web page"]))

    def test_other_kinds_of_model(self):
        self.check_refused("predates GGUF", b"tjgg\3\0\0\0")
        self.check_refused("big-endian", b"GGUF" + struct.pack(">IQQ", 3, 1, 1))
        self.check_refused("encoder", DATA / "vision/mmproj.gguf")
        for kind, name in {"a text encoder": "retrieval/bert.gguf", "a speech recogniser": "whisper/model"}.items():
            self.check_fails(1, kind, "run", "-m", DATA / name, "-p", "a")
        self.check_refused("adapter", DATA / "adapted/llama-lora.gguf")

    def test_a_missing_part(self):
        parts = Gguf.read(LLAMA).split(self.folder / "model", lambda name: len(name) % 3)
        self.check_refused("joined with `cat`", b"".join(part.read_bytes() for part in parts))
        parts[0].unlink()
        self.check_refused("part 1 of 3 is missing", parts[2])
        folder = shutil.copytree(DATA / "odd/qwen3", self.folder / "sharded")
        shard = max(folder.glob("*.safetensors"))
        shard.unlink()
        self.check_refused(shard.name, folder)

    def test_sizes_that_contradict_the_tensors(self):
        model, config = Gguf.read(LLAMA), json.loads((DATA / "hf/llama/config.json").read_text())
        names = {"block_count": "num_hidden_layers", "embedding_length": "hidden_size"}
        names |= {"attention.head_count": "num_attention_heads", "attention.key_length": "head_dim"}
        for key, name in names.items():
            for size in (0, 4000, 2**24, 2**32 - 1):
                culprit = f"{key}|{name}|the tensor '"
                self.check_refused(culprit, model.with_keys({f"llama.{key}": ("I", size)}))
                self.check_refused(culprit, self.folder_with("config.json", json.dumps(config | {name: size}).encode()))
        _, kind, data = model.tensors["output_norm.weight"]
        for shape in ([65], [2**20], [2**40, 2**40]):
            tensors = model.tensors | {"output_norm.weight": (shape, kind, data)}
            self.check_refused("output_norm.weight", replace(model, tensors=tensors))

    def test_counts_and_nesting_beyond_the_limits(self):
        start = b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + pack("s", b"key") + pack("I", 9)
        self.check_refused("tensors do not fit", b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0))
        self.check_refused("array elements do not fit", start + struct.pack("<IQ", 8, 2**40) + bytes(99))
        self.check_refused("more than the limit", start + struct.pack("<IQ", 0, 2**25) + bytes(2**25))
        self.check_refused("nest more than", start + struct.pack("<IQ", 9, 1) * 100_000)
        self.check_refused("nests more than", self.folder_with("config.json", b'{"a": ' + b"[" * 1_000_000))


if __name__ == "__main__":
    unittest.main()
