"""`compare`, `info` on what does not load, calibration, traces, and the benchmarks' reports."""

import importlib.util
import json
import shutil
import subprocess
import sys
import unittest
from xml.etree import ElementTree

from commands import BIN, DATA, QWEN, CommandTest, tfx

GEMMA, RECORDING = DATA / "hf/gemma2", DATA / "recordings/gemma2.safetensors"
BRIEFLY = ("-p", 8, "-n", 2, "-r", 3)


class Checking(CommandTest):
    def test_compare_lists_each_policy_and_passes_a_right_model(self):
        result = tfx("compare", "-m", GEMMA, RECORDING)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertRegex(result.stdout, r"\n +2 +\S+ +mlp:out +5\. GatedFfn<GeluTanh>\n")
        self.assertNotIn("DIVERGES", result.stdout)
        self.assertEqual(self.output("compare", "-q", "-m", GEMMA, RECORDING), "")

    def test_compare_names_the_first_divergence_and_fails(self):
        wrong = ("compare", "-q", "-m", GEMMA, RECORDING, "--override-kv", "gemma2.rope.freq_base=float:5000")
        self.check_fails(1, "in layer 0, policy 2: Attention<", *wrong)
        self.output(*wrong, "--tolerance", 10)

    def test_info_surveys_a_model_that_does_not_load(self):
        folder = shutil.copytree(DATA / "odd/qwen3", self.folder / "model")
        config = json.loads((folder / "config.json").read_text()) | {"model_type": "qwen3_new", "note": "\x1b[2J"}
        (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 5}))
        result = tfx("info", "-m", folder)
        self.assertEqual(result.returncode, 1)
        self.assertIn("'qwen3_new' is not supported", result.stderr)
        self.assertRegex(result.stdout, r"model\.layers\.#\.mlp\.up_proj\.weight +\w+ \[\d+, \d+\]; # is 0-\d")
        self.assertRegex(result.stdout, r"(?s)nearest family: qwen3,.*another shape\n.*ffn_down.*wanted as \[5, ")
        self.assertNotIn("\x1b", result.stdout)

    def test_a_program_surveys_against_its_own_family(self):
        result = tfx("info", "-m", DATA / "odd/gpt2", "--override-kv", "gpt2.context_length=int:3", program="tfx-gpt2")
        self.assertRegex(result.stdout, r"(?s)its family: gpt2,.*position_embd")

    def test_a_family_of_ones_own_is_calibrated_however_the_text_was_saved(self):
        text, files = "The other rider came there, and then went on.\n" * 30, []
        for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
            source, out = self.folder / "text", self.folder / f"{encoding}.gguf"
            source.write_text(text, encoding=encoding, newline=newline)
            convert = ("convert", "-m", DATA / "models/gpt2.gguf", "--quant", "Q4_0", "--calibrate", source)
            self.assertIn("[calibrated 2 of", tfx(*convert, "-o", out, program="tfx-gpt2").stderr)
            files.append(out.read_bytes())
        self.assertEqual(*files)
        self.check_fails(1, "is the calibration text", *convert, "-o", source, program="tfx-gpt2")
        self.check_fails(2, "--quant", "convert", "-m", QWEN, "-o", out, "--calibrate", source)


class Measuring(CommandTest):
    def report(self, *arguments, status=0):
        command = [sys.executable, BIN / "tfx-report", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stdout + result.stderr

    def test_a_trace_has_each_operation_inside_its_policy(self):
        trace = self.folder / "trace.json"
        self.assertRegex(self.output("bench", "-m", QWEN, *BRIEFLY, "--trace", trace), r"project_gated \w+\[64 -> ")
        events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
        attentions = [event for event in events if event["name"].startswith("Attention<")]
        kernels = [event for event in events if event["name"] == "op::Attend"]
        self.assertEqual(len(attentions), 3 * 2)  # One prefill and two decoded tokens pass through two layers.
        for policy, kernel in zip(attentions, kernels, strict=True):
            self.assertEqual(policy["args"]["layer"], kernel["args"]["layer"])
            self.assertLessEqual(policy["ts"], kernel["ts"])
            self.assertLessEqual(kernel["ts"] + kernel["dur"], policy["ts"] + policy["dur"])
        self.check_fails(1, "cannot be the output", "bench", "-m", QWEN, "--trace", QWEN)

    def test_a_family_is_timed_without_weights(self):
        sizes = "embedding_length=256,block_count=2,vocab_size=99"
        result = tfx("bench", "--family", "qwen3moe", "--size", sizes + ",expert_count=8", *BRIEFLY, "-o", "json")
        self.assertEqual([len(row["samples_ts"]) for row in json.loads(result.stdout)], [3, 3])
        self.assertRegex(result.stderr, r"(?s)2 layers, width 256.*Moe<")
        self.assertIn("tg2", self.output("bench", "--family", "gpt2", "--size", sizes, *BRIEFLY, program="tfx-gpt2"))
        self.check_fails(1, "'nameless' is not supported", "bench", "--family", "nameless")
        self.check_fails(1, "'block_count' cannot be -1", "bench", "--family", "llama", "--size", "block_count=-1")

    def test_two_results_are_compared_with_their_noise(self):
        for name, rates in (("a", ([99, 100, 101], [9, 10, 11])), ("b", ([198, 200, 202], [10, 11, 12]))):
            row = {"n_prompt": 8, "n_gen": 0, "n_parallel": 1}
            rows = [row | {"n_depth": depth, "samples_ts": samples} for depth, samples in enumerate(rates)]
            (self.folder / name).write_text(json.dumps(rows), encoding="utf-16" if name == "a" else "utf-8-sig")
        table = self.report("diff", self.folder / "a", self.folder / "b")
        # SciPy's t.interval gives 2.48% for the logarithms of the first three, and two of those make 3.5%.
        self.assertIn("| 100.0 ± 2.5% | 200.0 ± 2.5% | 2.00× ± 3.5%, faster |", table)
        self.assertRegex(table, r"depth 1 .*within noise")
        self.assertIn("not a whole file of results", self.report("diff", QWEN, QWEN, status=1))

    @unittest.skipUnless((BIN / "tfx-bench-policies").exists(), "the benchmarks are not built")
    def test_a_sweep_scales_a_whole_family(self):
        results = self.folder / "results.json"
        flags = ("--benchmark_filter=qwen3/rows:1/depth:0/width:256/", "--benchmark_repetitions=1")
        self.output(*flags, f"--benchmark_out={results}", program="tfx-bench-policies")
        cases = json.loads(results.read_text())["benchmarks"]
        weights = 4 * (4 * 256 * 256 + 3 * 256 * 768) + 256 * 32000
        self.assertEqual({case["name"].split("/")[5] for case in cases}, {"format:Q4_K", "format:Q8_0"})
        for case in cases:
            self.assertAlmostEqual(case["GMAC/s"] * 1e9 / case["tokens/s"] / weights, 1, places=2)

    @unittest.skipUnless((BIN / "neo-benchmark").exists(), "the benchmarks are not built")
    def test_policies_stand_against_their_baseline(self):
        results = self.folder / "results.json"
        flags = ("--benchmark_filter=rows:1/", "--benchmark_repetitions=2", f"--benchmark_out={results}")
        table = self.output(*flags, "--baseline=OwnMlp", program="neo-benchmark")
        self.assertRegex(table, r"\| 1 \| 0 \| 768 \| Q4_K \| OwnMlp \| \d+ ± \S+ \| baseline \|")
        self.assertRegex(table, r"Mlp<PlainGelu> \| \d+ ± \S+ \| \S+× ± \S+, (faster|slower|within noise) \|")
        self.check_fails(1, "there is no policy 'Own'", "--baseline=Own", program="neo-benchmark")
        self.assertEqual(self.report("diff", results, results).count("1.00× ± "), 3)
        if importlib.util.find_spec("matplotlib") is None:
            self.skipTest("there is no matplotlib")
        for kind in ("plot", "roofline"):
            self.report(kind, results, "-o", self.folder / "picture.svg")
            ElementTree.parse(self.folder / "picture.svg")
            self.assertIn("OwnMlp", (self.folder / "picture.svg").read_text())


if __name__ == "__main__":
    unittest.main()
