"""commands.py TFX DATA: the flags and routes of tfx 0.1. Each line of flags.txt is a command and its flags."""

import json
import re
import subprocess
import sys
import unittest
from http.client import HTTPConnection
from pathlib import Path

TFX, MODEL = sys.argv[1], Path(sys.argv[2]) / "models/qwen3.gguf"


class Commands(unittest.TestCase):
    def test_every_flag_is_still_offered(self):
        for command, *flags in map(str.split, Path(__file__).with_name("flags.txt").read_text().splitlines()):
            usage = subprocess.check_output([TFX, command, "--help"], text=True)
            self.assertEqual(set(flags) - set(re.findall(r"-[\w-]+", usage)), set(), command)

    def test_the_short_spellings_are_still_understood(self):
        run = "run -p x --speak out -ngl 0 -ot a=CPU -cmoe -dev cpu -sys x -ctk f16 -ctv f16 -mv absent"
        for command in (run, "run -p x -md absent -jf absent", "bench -np 2"):
            result = subprocess.run([TFX, *command.split(), "-m", "absent"], capture_output=True, text=True)
            self.assertEqual((result.returncode, "absent" in result.stderr), (1, True), result.stderr)

    def test_every_route_still_answers(self):
        command = [TFX, "serve", "-m", MODEL, "--port", "0", "-t", "1"]
        server = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.addCleanup(server.kill)
        port = int(next(line for line in server.stderr if line.startswith("listening")).rsplit(":", 1)[1])

        def ask(route, **body):
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            self.addCleanup(connection.close)
            connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
            return json.load(connection.getresponse())

        yes = {"grammar": 'root ::= "yes"', "max_tokens": 9}
        self.assertEqual(ask("/health")["status"], "ok")
        self.assertEqual(ask("/v1/models")["data"][0]["id"], ask("/v1/models/qwen3.gguf")["id"])
        chat = ask("/v1/chat/completions", messages=[{"role": "user", "content": "So?"}], **yes)
        self.assertEqual(chat["choices"][0]["message"]["content"], "yes")
        self.assertEqual(ask("/v1/completions", prompt="So?", **yes)["choices"][0]["text"], "yes")
        self.assertEqual(len(ask("/v1/embeddings", input="So?")["data"][0]["embedding"]), 64)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
