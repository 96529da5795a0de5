"""A model that is split by rows among the GPUs of two ranks."""

import unittest

import mpi_test
from commands import DATA, QWEN, tfx

HAS_TWO_GPUS = tfx("info", "-m", QWEN, "--device", "cuda0,cuda1").returncode == 0


@unittest.skipUnless(HAS_TWO_GPUS, "there is no GPU for each rank")
class SplitAmongRanks(mpi_test.MpiTest):
    def output(self, *arguments):
        """Only rank 0 has the model's file."""
        own, lender = (*arguments, "-sm", "row"), ("run", "-m", "absent.gguf", "-p", "", "-sm", "row")
        return self.succeeds((*own, "--device", "cuda0"), (*lender, "--device", "cuda1")).stdout

    def test_logits_match_the_reference(self):
        self.check_logits("qwen2moe", "-b", 13)
        self.check_logits("deepseek3", "-b", 13, "--cpu-moe", "--gpu-experts", 4, "-ot", "attn_output=CUDA1")

    def test_the_plan_has_the_other_ranks_gpu(self):
        plan = self.output("info", "-m", DATA / "models/qwen2moe.gguf")
        self.assertRegex(plan, r"of rank 1")
        self.assertRegex(plan, r"on CUDA1 .* ffn_up_exps.weight of layers 0-1\n")

    def test_a_rank_without_its_gpu_ends_the_job(self):
        flags = ("run", "-m", QWEN, "-p", "hi", "-sm", "row", "--device")
        result = self.launch((*flags, "cuda0"), (*flags, "cuda99"))
        self.check_one_error("rank 1: there is no GPU 99", result.returncode, result.stderr)


if __name__ == "__main__":
    unittest.main()
