"""The placement flags, with and without a GPU."""

import os
import re
import unittest

from commands import DATA, QWEN, CommandTest, tfx

MOE = DATA / "models/qwen2moe.gguf"
HAS_GPU = tfx("info", "-m", QWEN, "--device", "cuda").returncode == 0
HAS_TWO_GPUS = tfx("info", "-m", QWEN, "--device", "cuda0,cuda1").returncode == 0
NO_GPU = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}


class WithoutGpu(CommandTest):
    def test_asking_for_a_gpu_never_falls_back(self):
        for flags in (("--device", "cuda"), ("-ngl", 99), ("--gpu-experts", 1), ("-ot", "attn=CUDA"), ("-sm", "row")):
            result = tfx("run", "-m", QWEN, "-p", "hi", *flags, **NO_GPU)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertRegex(result.stderr, "no CUDA support|CUDA is not available")

    def test_auto_says_that_it_runs_on_the_cpu(self):
        for flags in (("--device", "auto"), ("--cpu-moe",), ("-ot", "attn=CPU")):
            self.assertIn("running on the CPU", tfx("info", "-m", QWEN, *flags, **NO_GPU).stderr)
        self.assertEqual(tfx("info", "-m", QWEN, **NO_GPU).stderr, "")
        self.check_logits("qwen3", "--vram", "1.5G", **NO_GPU)
        self.check_logits("qwen3", "-ngl", 0, **NO_GPU)

    def test_a_rule_that_matches_nothing_is_reported(self):
        result = tfx("info", "-m", MOE, "-ot", "exps=CPU,expz=CPU")
        self.assertEqual((result.returncode, re.findall("rule '(.*?)'", result.stderr)), (0, ["expz"]))

    def test_wrong_flags(self):
        rules = self.folder / "rules"
        rules.write_text("exps=CPU\nattn\n")
        self.check_fails(1, "rules: the placement rule 'attn'", "info", "-m", MOE, "--override-tensor-file", rules)
        self.check_fails(1, "needs a device", "info", "-m", MOE, "--device", "cpu", "-ot", "attn=CUDA")
        for flag, value in (("-ot", "exps"), ("-ngl", "x"), ("--vram", "0"), ("--vram", "3x"), ("--device", "tpu")):
            self.check_fails(2, "--help", "info", "-m", MOE, flag, value)
        for flag, value in (("--device", "cuda0,cuda0"), ("--device", "cuda0,"), ("-sm", "x"), ("-ts", "1,-1")):
            self.check_fails(2, "--help", "info", "-m", MOE, flag, value)

    def test_an_unknown_device_is_named_wherever_it_stands(self):
        for rules in ("a=TPU", "a=TPU,b=CPU", "b=CPU,a=TPU,c=CPU"):
            self.check_fails(2, "rule 'a=TPU' is not", "info", "-m", MOE, "-ot", rules)
        self.output("info", "-m", MOE, "-ot", r"ffn_(?=up)\w{1,9}=CPU")

    def test_text_that_looks_like_a_flag_stays_text(self):
        (self.folder / "text").write_text("-ot")
        from_file = self.output("tokenize", "-m", QWEN, "-f", self.folder / "text")
        self.assertEqual(self.output("tokenize", "-m", QWEN, "-p", "-ot"), from_file)


@unittest.skipUnless(HAS_GPU, "there is no GPU")
class WithGpu(CommandTest):
    def device_bytes(self, *flags):
        return int(re.search(r"^CUDA +(\d+) bytes", self.output("info", "-m", MOE, *flags), re.MULTILINE)[1])

    def test_logits_match_the_reference(self):
        for flags in (("--device", "cuda"), ("-ngl", 2), ("--cpu-moe", "--stream-threshold", 8)):
            self.check_logits("qwen2moe", "-b", 33, *flags)

    def test_rules_count_in_order_across_flags_and_files(self):
        rules = self.folder / "rules"
        rules.write_text("# all the others\nexps = CPU\n")
        plan = self.output("info", "-m", MOE, "-ot", r"blk\.1\.ffn_up_exps=CUDA", "--override-tensor-file", rules)
        self.assertRegex(plan, r"on CUDA .* ffn_up_exps.weight of layers 1\n")
        self.assertRegex(plan, r"on CPU .* ffn_down_exps.weight of layers 0-1\n")

    def test_too_little_memory(self):
        needed = self.device_bytes("--device", "cuda")
        self.check_fails(1, f"needs {needed} bytes", "info", "-m", MOE, "--device", "cuda", "--vram", needed - 1)
        self.assertLess(self.device_bytes("--device", "auto", "--vram", needed - 1), needed)

    def test_spare_memory_holds_hot_experts(self):
        self.assertIn("of hot experts", self.output("info", "-m", MOE, "--cpu-moe"))
        self.assertNotIn("hot experts", self.output("info", "-m", MOE, "--cpu-moe", "--hot-experts", 0))
        self.check_logits("qwen2moe", "-b", 5, "--cpu-moe", "--hot-experts", "60k")

    def test_the_experimental_kernels_write_the_same_text(self):
        flags = ("run", "-m", QWEN, "-p", "Once", "-n", 12, "--seed", 3, "--device", "cuda")
        self.assertEqual(self.output(*flags, "--gpu-kernels", "experimental"), self.output(*flags))


@unittest.skipUnless(HAS_TWO_GPUS, "there is no GPU besides the first")
class WithTwoGpus(CommandTest):
    def test_logits_match_the_reference(self):
        for flags in (("--device", "CUDA1,CUDA0"), ("-sm", "row"), ("-ts", "1,3"), ("-ot", "attn=CUDA1")):
            self.check_logits("qwen2moe", "-b", 33, *flags)

    def test_the_plan_names_each_gpu(self):
        plan = self.output("info", "-m", MOE, "-sm", "layer")
        self.assertRegex(plan, r"on CUDA0 .* state of layers 0\n(.|\n)*on CUDA1 .* state of layers 1\n")
        plan = self.output("info", "-m", MOE, "-ot", r"1\.attn_q\.=CUDA1")
        self.assertEqual(re.findall(r"on CUDA1 .*  (.*)", plan), ["attn_q.weight of layers 1"])

    def test_a_gpu_that_is_missing_is_named(self):
        self.check_fails(1, "no GPU 17", "info", "-m", MOE, "--device", "cuda0,cuda17")
        self.check_fails(1, "needs device 2", "info", "-m", MOE, "--device", "cuda0,cuda1", "-ot", "attn=CUDA2")


if __name__ == "__main__":
    unittest.main()
