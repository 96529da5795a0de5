"""Every text file gives the same result with a byte-order mark and CRLF, and is refused by name unless it is UTF-8."""

import shutil
import unittest

from commands import DATA, QWEN, CommandTest, tfx

BRIEF = ("-n", 6, "--temp", 0, "-t", 1)
TEMPLATE = "{# é #}{% for m in messages %}\n{{ m.content }}\n{% endfor %}"


class TextFiles(CommandTest):
    def check_file(self, path, text, *arguments, stdin=False):
        def run(content):
            path.write_bytes(content)
            with path.open() as file:
                return tfx(*arguments, stdin=file if stdin else None)

        clean = run(text.encode())
        self.assertEqual(clean.returncode, 0, clean.stderr)
        windows = run(text.replace("\n", "\r\n").encode("utf-8-sig"))
        self.assertEqual((windows.returncode, windows.stdout), (0, clean.stdout), windows.stderr)
        for content in (text.encode("utf-16"), text.encode("utf-16-le"), "é ".encode("cp1252") + text.encode()):
            refused = run(content)
            self.assertEqual((refused.returncode, refused.stdout), (1, ""), refused.stderr)
            self.assertRegex(refused.stderr, f"{'stdin' if stdin else path.name}: not UTF-8 text")
        path.write_bytes(text.encode())

    def test_files_that_flags_name(self):
        path, run = self.folder / "file.txt", ("run", "-m", QWEN, *BRIEF)
        (context := self.folder / "context").write_text('{"messages": [{"content": "a"}]}')
        (template := self.folder / "template").write_text(TEMPLATE)
        for text, *arguments in [
            ("José’s\ncafé\n", *run, "-f", path),
            ("José’s\ncafé\n", "tokenize", "-m", QWEN, "-f", path),
            ("the\ncafé\n" * 9, "perplexity", "-m", QWEN, "-c", 16, "-f", path),
            ("José’s\ncafé\n", "embed", "-m", DATA / "retrieval/roberta", "-f", path),
            ("José’s\ncafé\n", "rerank", "-m", DATA / "retrieval/bert-reranker", "-q", "a", "-f", path),
            ("1\n2\n", "logits", "-m", QWEN, "--tokens", path, "-o", "/dev/null"),
            (TEMPLATE, *run, "-p", "a", "--chat-template-file", path),
            (TEMPLATE, "template", "--template", path, "--context", context),
            ('{"messages":\n[{"content": "é"}]}', "template", "--template", template, "--context", path),
            ('# é\nroot ::= "yes"\n', *run, "-p", "a", "--grammar-file", path),
            ('{\n"const": "é"}', *run, "-p", "a", "--json-schema-file", path),
            ("# é\nnothing=CPU\n", *run, "-p", "a", "--override-tensor-file", path),
        ]:
            with self.subTest(arguments=arguments):
                self.check_file(path, text, *arguments)

    def test_standard_input(self):
        for arguments in (("chat",), ("run", "-f", "-")):
            self.check_file(self.folder / "in", "café\nagain\n", *arguments, "-m", QWEN, *BRIEF, stdin=True)

    def test_files_of_a_model(self):
        folder = shutil.copytree(DATA / "hf/qwen3moe", self.folder / "model")
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        (folder / "generation_config.json").write_text('{\n"top_k": 3}')
        for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
            with self.subTest(path=path.name):
                self.check_file(path, path.read_text(), "run", "-m", folder, "-p", "a", *BRIEF)

    def test_the_error_gives_the_line(self):
        (path := self.folder / "late").write_bytes("é\n\n".encode() + "café".encode("cp1252"))
        self.check_fails(1, "line 3 has the byte 0xE9", "tokenize", "-m", QWEN, "-f", path)


if __name__ == "__main__":
    unittest.main()
