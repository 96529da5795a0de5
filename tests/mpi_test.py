"""The programs under mpirun, against the same commands in one process. mpi_api_test.cpp has the library's own tests."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from commands import BIN, DATA, QWEN, CommandTest
from gguf_file import Gguf

MPIRUN = [os.environ["TFX_MPIRUN"], "--oversubscribe", "--bind-to", "none"]
# Otherwise Open MPI 5 holds back an unfinished line of stdout, and may then print it on stderr.
if "MPI) 4." not in subprocess.run([MPIRUN[0], "--version"], capture_output=True, text=True).stdout:
    MPIRUN += ["--output", ":raw"]
# CI runs as root; and the ranks, being on one machine, need look for no network.
os.environ |= {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}
DENSE, MOE, HYBRID = (DATA / f"models/{name}.gguf" for name in ("gemma2", "smallthinker", "qwen3next"))


def job(*ranks, program="tfx"):
    """The command line for ranks with these arguments."""
    words = [word for arguments in ranks for word in (":", "-n", 1, BIN / program, *arguments, "--mpi", "-t", 1)]
    return [*MPIRUN, *map(str, words[1:])]


class MpiTest(CommandTest):
    def launch(self, *ranks, **options):
        return subprocess.run(
            job(*ranks, **options), capture_output=True, text=True, errors="replace", timeout=60, input=""
        )

    def succeeds(self, *ranks, **options):
        result = self.launch(*ranks, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def check_one_error(self, pattern, status, log):
        self.assertNotEqual(status, 0)
        errors = re.findall(r"^\0?error: .*", log, re.MULTILINE)  # Open MPI ends its own notices with a NUL.
        self.assertEqual(len(errors), 1, log)
        self.assertRegex(errors[0], pattern)

    def check_refused(self, pattern, *ranks):
        result = self.launch(*(("run", "-p", "hello", "-n", 2, "-m", *arguments) for arguments in ranks))
        self.assertEqual((result.returncode, result.stdout), (1, ""), result.stderr)
        self.check_one_error(pattern, result.returncode, result.stderr)

    def check_same_logits(self, model, paths, *flags, tokens=None):
        """One rank for each of `paths`. Returns each rank's first and last layer."""
        program = "tfx-gpt2" if "gpt2" in model.name else "tfx"
        command = ("logits", "--tokens", tokens or model.with_suffix(".tokens"), "-b", 24, "-o")
        self.output(*command, self.folder / "alone", "-m", model, "-t", 1, program=program)
        log = self.succeeds(*((*command, self.folder / "piped", "-m", path, *flags) for path in paths), program=program)
        self.assertEqual((self.folder / "piped").read_bytes(), (self.folder / "alone").read_bytes())
        shares = re.findall(r"\[rank \d: layers (\d+-\d+)", log.stderr)
        self.assertEqual(len(shares), len(paths))
        return shares


class Logits(MpiTest):
    def test_a_dense_an_moe_and_a_hybrid_model(self):
        for model in (DENSE, MOE, HYBRID):
            for ranks in (2, 3):
                with self.subTest(model=model.name, ranks=ranks):
                    self.check_same_logits(model, [model] * ranks)

    def test_a_folder_and_a_family_from_outside_the_library(self):
        self.check_same_logits(DATA / "hf/lfm2", [DATA / "hf/lfm2"] * 2, tokens=DATA / "models/lfm2.tokens")
        self.check_same_logits(DATA / "models/gpt2.gguf", [DATA / "models/gpt2.gguf"] * 2)

    @unittest.skipUnless(os.environ.get("TFX_MPI_ALL_MODELS"), "takes a minute; set TFX_MPI_ALL_MODELS=1")
    def test_every_reference_model(self):
        runs = {2: 0, 3: 0}
        for tokens in sorted(DATA.glob("*/*.tokens")):
            model = next(filter(Path.exists, (tokens.with_suffix(".gguf"), tokens.with_suffix(""))), None)
            if model is None or tokens.parent.name == "layer_types":  # No built-in family runs that one.
                continue
            info = self.output("info", "-m", model, program="tfx-gpt2" if "gpt2" in model.name else "tfx")
            for ranks in range(2, min(3, int(re.search(r"(\d+) layers", info)[1])) + 1):
                with self.subTest(model=model, ranks=ranks):
                    self.check_same_logits(model, [model] * ranks, tokens=tokens)
                    runs[ranks] += 1
        print(f"\n{runs[2]} models on 2 ranks, {runs[3]} on 3")
        self.assertGreaterEqual(runs[2], 27)


class Shares(MpiTest):
    def shares(self, *flags_by_rank):
        info = self.succeeds(*(("info", "-m", MOE, *flags) for flags in flags_by_rank)).stdout
        return re.findall(r"rank \d +layers (\d+-\d+)", info)

    def deal(self, parts, *hands):
        """Gives each rank a folder with only these parts. Each names the first part, whether it has it or not."""
        for rank, hand in enumerate(hands):
            shutil.rmtree(self.folder / str(rank), ignore_errors=True)
            (self.folder / str(rank)).mkdir()
            for part in hand:
                shutil.copy(parts[part], self.folder / str(rank))
        return [self.folder / str(rank) / parts[0].name for rank in range(len(hands))]

    def split_by_layer(self, model, layers):
        """The embedding and any other tables, then each layer, then the head."""

        def part_of(name):
            return int(name.split(".")[1]) + 1 if name.startswith("blk.") else (layers + 1) * name.startswith("output")

        return Gguf.read(model).split(self.folder / "model", part_of)

    def test_layers_follow_memory_unless_given(self):
        self.assertEqual(self.shares(("--mpi-memory", "4G"), ("--mpi-memory", "1G")), ["0-3", "4-4"])
        self.assertEqual(self.shares(("--mpi-memory", "2G"), ("--mpi-memory", "3G")), ["0-1", "2-4"])
        self.assertEqual(self.check_same_logits(MOE, [MOE] * 2, "--mpi-layers", "1,4"), ["0-0", "1-4"])

    def test_a_rank_needs_only_the_parts_with_its_layers(self):
        parts = self.split_by_layer(HYBRID, 4)
        self.assertEqual(
            self.check_same_logits(HYBRID, self.deal(parts, [0, 1], [2, 3], [4, 5])), ["0-0", "1-2", "3-3"]
        )
        paths = self.deal(parts, [0, 1, 2], [3, 4, 5])
        self.check_refused(
            "rank 1: .*layer 1 needs .*00003-of-00006", *((path, "--mpi-layers", "1,3") for path in paths)
        )
        self.check_refused("no rank has part 3 of 6", *((path,) for path in self.deal(parts, [0, 1], [3, 4, 5])))
        paths = self.deal(parts, [0, 1, 3], [2, 4, 5])
        self.check_refused("rank 0 has layers 0-0, 2-2; rank 1 has layers 1-1, 3-3", *((path,) for path in paths))

    def test_tables_that_every_layer_reads_reach_every_rank(self):
        model = DATA / "models/phi3-longrope.gguf"
        starts = ("rope_factors", "token_embd", "blk.0", ("blk.1", "output"))
        parts = Gguf.read(model).split(self.folder / "model", lambda name: [*map(name.startswith, starts)].index(True))
        self.check_same_logits(model, self.deal(parts, [0, 1, 2], [1, 3]))
        # The head is tied to the embedding, so the last rank needs that too.
        self.check_refused("rank 1 has no whole layer.*head", *((path,) for path in self.deal(parts, [0, 1, 2], [3])))


class Commands(MpiTest):
    def test_run(self):
        command = ("run", "-m", HYBRID, "-p", "hello", "-n", 20, "--seed", 1)
        self.assertEqual(self.succeeds(*[command] * 3).stdout, self.output(*command, errors="replace"))
        self.assertEqual(self.succeeds(command).stdout, self.output(*command, errors="replace"))

    def test_bench(self):
        command = ("bench", "-m", HYBRID, "-p", 40, "-n", 4, "-d", 9, "--parallel", "1,3", "-r", 2, "-o", "json")
        rows = json.loads(self.succeeds(command, command).stdout)
        self.assertEqual(
            [(row["n_ranks"], row["n_parallel"], len(row["samples_ts"])) for row in rows],
            [(2, 1, 2), (2, 1, 2), (2, 3, 2)],
        )

    def serve(self, *flags):
        """Returns mpirun, the port and the ranks' process ids."""
        command = job(*[("serve", "-m", HYBRID, "--port", 0, *flags)] * 2)
        process = self.enterContext(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        )
        self.addCleanup(process.terminate)
        address = next(line for line in process.stderr if line.startswith("listening"))
        tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
        return (
            process,
            int(address.rsplit(":", 1)[1]),
            sorted(int(pid) for task in tasks for pid in task.read_text().split()),
        )

    def test_serve_answers_side_by_side(self):
        _, port, _ = self.serve("--mpi-timeout", 2)
        time.sleep(2.5)  # An idle rank is not a lost one.

        def ask(prompt):
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            self.addCleanup(connection.close)
            body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 12}
            connection.request("POST", "/v1/chat/completions", json.dumps(body))
            return json.load(connection.getresponse())["choices"][0]["message"]["content"] + "\n"

        prompts = ["hello " * count for count in range(1, 6)]
        with ThreadPoolExecutor(len(prompts)) as pool:
            answers = list(pool.map(ask, prompts))
        for prompt, answer in zip(prompts, answers, strict=True):
            alone = subprocess.run(
                [BIN / "tfx", "run", "-m", HYBRID, "-p", prompt, "--temp", "0", "-n", "12"], capture_output=True
            )
            self.assertEqual(answer, alone.stdout.decode())

    def test_the_job_ends_when_a_rank_dies(self):
        for victim in (0, 1):
            process, _, ranks = self.serve()
            os.kill(ranks[victim], signal.SIGKILL)
            self.assertNotEqual(process.wait(30), 0)

    def test_the_job_ends_when_a_rank_falls_silent(self):
        for victim in (0, 1):
            process, _, ranks = self.serve("--mpi-timeout", 1)
            os.kill(ranks[victim], signal.SIGSTOP)
            self.check_one_error(r"rank \d is lost", process.wait(30), process.stderr.read())


class Refusals(MpiTest):
    def test_different_models(self):
        self.check_refused("different models: .*qwen2.gguf on rank 1", [QWEN], [DATA / "models/qwen2.gguf"])
        tuned = self.folder / "tuned.gguf"
        tuned.write_bytes(QWEN.read_bytes()[:-9000] + bytes(9000))
        self.check_refused("different models: .*tuned.gguf on rank 1", [QWEN], [tuned])

    def test_different_options(self):
        self.check_refused("rank 0 with a context of 512.*rank 1 with a context of 64", [QWEN], [QWEN, "-c", 64])

    def test_shares_that_cannot_be(self):
        self.check_refused("more ranks than layers: 3 ranks for a model of 2", *[[QWEN]] * 3)
        self.check_refused("the shares 1,2 do not divide 2 layers", *[[QWEN, "--mpi-layers", "1,2"]] * 2)

    def test_a_failure_on_one_rank(self):
        cut = self.folder / "cut.gguf"
        cut.write_bytes(DENSE.read_bytes()[:-100])
        self.check_refused("rank 2: .*cut.gguf", [DENSE], [DENSE], [cut])
        self.check_refused("rank 1: .*absent.gguf", [QWEN], [self.folder / "absent.gguf"])
        self.check_refused("absent.jinja", [QWEN, "--chat-template-file", "absent.jinja"], [QWEN])
        self.check_refused("no token 999", [QWEN, "-l", "999+1"], [QWEN])


class Library(MpiTest):
    def test_api(self):
        command = [*MPIRUN, "-n", "3", BIN / "tfx-mpi-tests", DATA, self.folder]
        result = subprocess.run(command, capture_output=True, text=True, timeout=200, input="")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(len(re.findall(r"rank \d: [1-9]\d* checks, 0 failed", result.stdout)), 3)

    def test_example(self):
        model = self.greedy_model()
        command = [*MPIRUN, "-n", "2", BIN / "tfx-pipeline", model, "hello"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, input="")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertTrue(result.stdout.strip())
        self.assertEqual(result.stdout + "\n", self.output("run", "-m", model, "-p", "hello", "-n", 200))


if __name__ == "__main__":
    unittest.main()
