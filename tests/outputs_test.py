"""No command replaces its input or a model, and none leaves a temporary file behind."""

import shutil
import signal
import subprocess
import unittest

from commands import AUDIO, BIN, DATA, QWEN, CommandTest

TOKENS = DATA / "models/qwen3.tokens"


def heed_hangups():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


class Outputs(CommandTest):
    def copy(self, source, name=None):
        return (shutil.copytree if source.is_dir() else shutil.copy)(source, self.folder / (name or source.name))

    def check_kept(self, path, *arguments, **options):
        before = path.read_bytes()
        self.check_fails(1, path.name, *arguments, **options)
        self.assertEqual(path.read_bytes(), before)

    def test_no_output_replaces_a_model(self):
        model, folder = self.copy(QWEN), self.copy(DATA / "hf/qwen3moe")
        other = self.copy(DATA / "models/llama.gguf", "other.bin")
        (link := self.folder / "link").symlink_to(model)
        (second_name := self.folder / "second").hardlink_to(folder / "config.json")
        (text := self.folder / "text").write_text("the rain " * 99)
        for source, target in [
            *((model, target) for target in (model, link, other)),
            *((folder, folder / name) for name in ("model.safetensors", "config.json", "tokenizer.json")),
            (model, folder / "tokenizer.json"),
        ]:
            with self.subTest(source=source.name, target=target.name):
                self.check_kept(target, "logits", "-m", source, "--tokens", TOKENS, "-o", target)
                self.check_kept(target, "perplexity", "-m", source, "-f", text, "--kl-divergence-base", target)
                self.check_kept(target, "convert", "-m", source, "-o", target)
        self.check_kept(second_name, "logits", "-m", folder, "--tokens", TOKENS, "-o", second_name)
        self.check_kept(model, "run", "-m", AUDIO / "model", "-p", "a", "--speak", model)

    def test_no_output_replaces_an_input(self):
        tokens, sound = self.copy(TOKENS), self.copy(min((DATA / "audio/files").glob("*.wav")))
        (rules := self.folder / "rules").write_text("nothing=CPU")
        logits = ("logits", "-m", QWEN, "--tokens")
        self.check_kept(tokens, *logits, tokens, "-o", self.folder / "." / tokens.name)
        self.check_kept(rules, *logits, tokens, "--override-tensor-file", rules, "-o", rules)
        with tokens.open() as stdin:
            self.check_kept(tokens, *logits, "-", "-o", tokens, stdin=stdin)
        self.check_kept(tokens, "perplexity", "-m", QWEN, "-f", tokens, "--kl-divergence-base", tokens)
        self.check_kept(sound, "run", "-m", AUDIO / "model", "--audio", sound, "--speak", sound)
        parts = sorted(self.copy(DATA / "quants/split").iterdir())
        self.check_kept(parts[2], "convert", "-m", parts[0], "-o", parts[2], "--force")

    def test_a_command_may_replace_its_own_earlier_output(self):
        folder, out = self.copy(DATA / "hf/qwen3moe"), self.folder / "out.gguf"
        for quant in ("F16", "Q8_0"):
            self.output("logits", "-m", folder, "--tokens", TOKENS, "-o", folder / "logits")
            self.output("convert", "-m", folder, "-o", out, "--quant", quant)
        self.check_kept(out, "convert", "-m", QWEN, "-o", out)
        self.output("convert", "-m", QWEN, "-o", out, "--force")
        self.check_model(out, QWEN)

    def test_an_interrupted_command_leaves_the_folder_as_it_was(self):
        (text := self.folder / "text").write_text("the rain " * 100_000)
        (base := self.folder / "base").write_text("old")
        command = [BIN / "tfx", "perplexity", "-m", QWEN, "-t", "1", "-f", text, "--kl-divergence-base", base]
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed_hangups) as process:
                next(line for line in process.stderr if line.startswith(b"[1/"))
                process.send_signal(number)
                process.communicate(timeout=60)
            self.assertEqual((process.returncode, base.read_text()), (1, "old"))
            self.assertEqual(sorted(self.folder.iterdir()), [base, text])


if __name__ == "__main__":
    unittest.main()
