"""The programs, as a user runs them."""

import json
import math
import struct
import unittest
import wave

from commands import AUDIO, BIN, DATA, QWEN, CommandTest, rows, tfx


class CommandLine(CommandTest):
    def test_logits_match_the_reference(self):
        self.check_logits("qwen3", "-b", 7)
        self.check_logits("gpt2", "-b", 7, program="tfx-gpt2")

    def test_a_failure_keeps_the_old_output(self):
        tokens, out = self.folder / "tokens", self.folder / "out"
        out.write_text("old")
        for text, words in (("1 2 999", "999"), ("1 x", "'x'"), ("", "no token"), ("1 " * 513, "context")):
            tokens.write_text(text)
            self.check_fails(1, words, "logits", "-m", QWEN, "--tokens", tokens, "-o", out, "-b", 1)
        self.assertEqual((out.read_text(), len(list(self.folder.iterdir()))), ("old", 2))

    def test_exit_status(self):
        self.check_fails(1, "nowhere", "run", "-m", "nowhere", "-p", "hi")
        self.check_fails(1, "not a GGUF", "info", "-m", __file__)
        self.check_fails(1, "context", "run", "-m", QWEN, "-p", "#" * 600)
        self.check_fails(2, "--model", "run", "-p", "hi")
        self.check_fails(2, "--prompt", "run", "-m", QWEN)
        self.check_fails(2, "subcommand")
        for flag, value in (("--temp", -1), ("-b", 0), ("-t", -1), ("--quant", "Q9"), ("--top-p", 2)):
            self.check_fails(2, flag, "run", "-m", QWEN, "-p", "hi", flag, value)

    def test_keys_and_values_share_one_cache_type(self):
        both = self.output("info", "-ctk", "q8_0", "-ctv", "Q8_0", "-m", QWEN)
        self.assertEqual(both, self.output("info", "-m", QWEN, "--cache-type", "q8_0"))
        self.assertNotEqual(both, self.output("info", "-m", QWEN))
        self.check_fails(2, "the same format", "info", "-m", QWEN, "-ctk", "q8_0", "-ctv", "f16")

    def test_run_and_chat_agree(self):
        common = ("-m", QWEN, "-n", 20, "--seed", 3)
        answer = self.output("run", "-p", "hello", *common)
        self.assertGreater(len(answer), 10)
        self.assertEqual(self.output("chat", *common, input="hello\r\n\n/clear\nhello\n/exit\nmore\n"), 2 * answer)
        self.assertEqual(
            self.output("run", "--raw", "-p", "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n", *common),
            answer,
        )
        self.assertEqual(self.output("run", "-p", "hello", "--model-draft", QWEN, *common), answer)
        self.assertEqual(self.output("run", "-p", "hello", "--no-speculation", *common), answer)
        self.check_fails(2, "excludes", "run", "-p", "hello", "--no-speculation", "--lookup", *common)
        self.assertNotEqual(self.output("run", "-p", "hello", "--system-prompt", "Be brief.", *common), answer)

    def test_predictors_are_found_and_can_be_left_out(self):
        model, head = DATA / "predictors/qwen35", DATA / "predictors/eagle3.gguf"
        self.assertIn("of further weights", self.output("info", "-m", model))
        self.assertNotIn("of further weights", self.output("info", "-m", model, "--no-prediction-layer"))
        self.check_fails(1, "width of 36", "run", "-m", QWEN, "--model-draft", head, "-p", "hi")
        self.check_fails(1, "--model-draft", "run", "-m", head, "-p", "hi")

    def test_tokenize_adds_and_parses_nothing(self):
        vocabulary = json.loads((DATA / "hf/qwen3moe/tokenizer.json").read_text())["model"]["vocab"]
        expected = " ".join(str(vocabulary[c]) for c in "<|im_")
        self.assertTrue(self.output("tokenize", "-m", QWEN, "-f", "-", input="<|im_end|>").startswith(expected))
        self.assertEqual(self.output("tokenize", "-m", DATA / "hf/llama", "-p", ""), "\n")

    def test_info(self):
        text = self.output("info", "-m", DATA / "models/lfm2.gguf")
        for words in ("0, 2: Block<RmsNorm, ShortConv", "F16", "memory", "SIMD target", "placement"):
            self.assertIn(words, text)

    def test_bench(self):
        table = json.loads(
            self.output("bench", "-m", QWEN, "-p", 8, "-n", 4, "-d", "0,9", "-r", 2, "-o", "json", "--profile")
        )
        self.assertEqual(
            [(r["n_prompt"], r["n_gen"], r["n_depth"]) for r in table], [(8, 0, 0), (0, 4, 0), (8, 0, 9), (0, 4, 9)]
        )
        for row in table:
            self.assertEqual(len(row["samples_ts"]), 2)
            self.assertGreater(row["profile"]["GatedFfn<Silu>"], 0)

    def test_perplexity_follows_from_the_reference_logits(self):
        # A saved file supplies the tokens: here the reference's, with its logits as the base.
        tokens = [int(token) for token in QWEN.with_suffix(".tokens").read_text().split()]
        saved, surprise = b"_logits_" + struct.pack("<43i", 40, 304, 1, *tokens), 0
        for logits, following in zip(rows(QWEN.with_suffix(".logits"))[20:39], tokens[21:], strict=True):
            total, lowest = math.log(sum(map(math.exp, logits))), min(logits)
            saved += struct.pack("<2f304H", 1e-3, lowest - total, *(round(1e3 * (x - lowest)) for x in logits))
            surprise += (total - logits[following]) / 19
        (self.folder / "base").write_bytes(saved)
        lines = self.output(
            "perplexity", "-m", QWEN, "--kl-divergence-base", self.folder / "base", "--kl-divergence"
        ).split("\n")
        self.assertAlmostEqual(math.log(float(lines[0].split()[1])), surprise, delta=1e-2)
        self.assertAlmostEqual(float(lines[1].split()[2]), 0, delta=1e-3)

    def test_perplexity_saves_a_base(self):
        common = ("perplexity", "-m", DATA / "hf/llama", "-c", 32, "--kl-divergence-base", self.folder / "base")
        self.output(*common, "-f", __file__, "--chunks", 3)
        exact, rough = (
            float(self.output(*common, "--kl-divergence", *more).split("\n")[1].split()[2])
            for more in ((), ("--quant", "Q4_0"))
        )
        self.assertLess(abs(exact), 1e-4)
        self.assertGreater(rough, 1e-3)

    def test_template(self):
        template, context = self.folder / "t.jinja", self.folder / "c.json"
        template.write_text("{{ b | tojson }} {{ strftime_now('%a %d %b %Y') }}\n")
        context.write_bytes(b'\xef\xbb\xbf{"b": {"z": 1, "a": "<\xc3\xa9>"}}\r\n')
        flags = ("template", "--template", template, "--context", context)
        self.assertEqual(self.output(*flags, "--now", "2026-01-31T09:30:00"), '{"z": 1, "a": "<é>"} Sat 31 Jan 2026')
        self.check_fails(1, "--now", *flags, "--now", "noon")
        template.write_text("{{ raise_exception('no thanks') }}")
        self.check_fails(1, "no thanks", *flags)

    def test_output_flags(self):
        run = ("run", "-m", QWEN, "-p", "hello")
        self.assertEqual(self.output(*run, "--grammar", 'root ::= "a, b; c"', "--stop", ";", "--stop", "!"), "a, b\n")
        self.assertEqual(json.loads(self.output(*run, "-j", '{"const": [1]}')), [1])
        (token,) = self.output("tokenize", "-m", QWEN, "-p", "#").split()
        self.assertEqual(self.output(*run, "-n", 3, "-l", f"{token}+99", "-l", "6-inf"), "###\n")
        self.check_fails(1, "'uniqueItems' at #", *run, "-j", '{"uniqueItems": true}')
        self.check_fails(1, "no token 999", *run, "-l", "999+1")
        self.check_fails(2, "logit-bias", *run, "-l", "7")
        self.check_fails(2, "at most 1", *run, "-j", "true", "--grammar", "x")

    def test_convert(self):
        out = self.folder / "out.gguf"
        self.output("convert", "-m", DATA / "hf/llama", "-o", out, "--quant", "q8_0")
        self.assertIn("Q8_0", self.output("info", "-m", out))
        self.check_fails(1, "missing", "convert", "-m", DATA / "hf/llama", "-o", self.folder / "missing/out.gguf")

    def test_adapters(self):
        adapter = DATA / "adapted/llama-lora.gguf"
        self.check_logits("llama", "--lora", adapter, "--lora-scaled", f"{adapter}:-1")
        with self.assertRaises(AssertionError):
            self.check_logits("llama", "--lora", adapter)

    def test_speech_goes_to_a_file_for_each_answer(self):
        flags = ("-n", 18, "-l", "7-inf", "--temp", 0, "--audio-temp", 0)
        alone, first, second = (self.folder / name for name in ("alone.wav", "chat.wav", "chat-2.wav"))
        result = tfx("run", "-m", AUDIO / "model", "-p", "hello", *flags, "--speak", alone)
        both = self.output("chat", "-m", AUDIO / "model", *flags, "--speak", first, input="hello\nagain\n")
        self.assertTrue(both.startswith(result.stdout) and both != result.stdout)
        self.assertEqual(alone.read_bytes(), first.read_bytes())
        for path in (first, second):
            with wave.open(str(path)) as sound:
                self.assertEqual((sound.getnchannels(), sound.getframerate(), sound.getnframes() % 1920), (1, 24000, 0))
                self.assertGreater(sound.getnframes(), 0)

        stop = result.stdout.strip()[-1]
        stopped = self.output("run", "-m", AUDIO / "model", "-p", "hello", *flags, "--speak", alone, "--stop", stop)
        self.assertEqual(stopped, result.stdout.partition(stop)[0] + "\n")

        gguf = ("run", "-m", AUDIO / "tiny.gguf", "-p", "hello", *flags, "--speak", alone)
        self.check_fails(1, "--model-vocoder", *gguf)
        self.check_fails(2, "excludes", *gguf, "-j", "{}")
        self.assertEqual(
            self.output(*gguf, "-mv", AUDIO / "vocoder-tiny.gguf", "--audio-decoder", AUDIO / "mimi"), result.stdout
        )
        self.assertNotEqual(alone.read_bytes(), first.read_bytes())

    def test_examples(self):
        model = self.greedy_model()
        reply = self.output(model, "hello", program="tfx-minimal")
        self.assertTrue(reply.strip())
        self.assertEqual(reply + "\n", self.output("run", "-m", model, "-p", "hello"))
        self.assertIn("cosine", self.output(model, program="tfx-assistant"))
        for program in ("tfx-custom-mixer", "tfx-own-kernels"):
            self.assertIn("token by token", self.output(program=program))

    @unittest.skipUnless((BIN / "tfx-custom-benchmark").exists(), "built without benchmarks")
    def test_policy_benchmark(self):
        flags = ("--benchmark_filter=ShortConv/rows:1/depth:16/", "--benchmark_repetitions=1")
        self.output(*flags, f"--benchmark_out={self.folder / 'out'}", program="tfx-custom-benchmark")
        (case,) = json.loads((self.folder / "out").read_text())["benchmarks"]
        weights = 4 * 2048 * 2048 * 144 / 256
        self.assertAlmostEqual(case["GB/s"] * 1e9 / case["tokens/s"] / weights, 1)
        self.assertEqual(case["state_B"], 2 * 2048 * 4)
        self.assertGreater(case["ceiling%"], 0)


if __name__ == "__main__":
    unittest.main()
