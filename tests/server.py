"""What the tests of `tfx serve` share: a server on loopback, and plain HTTP."""

import json
import select
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

from commands import BIN, QWEN, CommandTest


class ServerTest(CommandTest):
    def start(self, *flags, model=QWEN, context=2000000):
        command = [BIN / "tfx", "serve", "-m", model, *map(str, ("--port", 0, "-t", 1, *flags))]
        command += ["-c", str(context)] if context else []
        self.process = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.addCleanup(self.process.kill)
        address = next(line for line in self.process.stderr if line.startswith("listening"))
        self.assertIn("http://127.0.0.1:", address)
        self.port = int(address.rsplit(":", 1)[1])

    def send(self, route, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        self.addCleanup(connection.close)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", route, data, headers)
        return connection

    def ask(self, route, body=None, status=200, **headers):
        response = self.send(route, body, **headers).getresponse()
        answer = json.loads(response.read())
        self.assertEqual(response.status, status, answer)
        if status != 200:
            self.assertEqual(answer["error"].keys(), {"message", "type", "param", "code"})
        return answer if status == 200 else answer["error"]

    def cpu_ticks(self):
        return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]))

    def check_leaving_ends_the_work(self, route, small, large, **headers):
        """`large` must be some thirty times the work of `small`."""
        idle = self.cpu_ticks()
        self.ask(route, small, **headers)
        for_one = max(self.cpu_ticks() - idle, 2)
        leaving = self.send(route, large, **headers)
        while self.cpu_ticks() < idle + 3 * for_one and not select.select([leaving.sock], [], [], 0.01)[0]:
            pass
        leaving.close()
        earlier = left = self.cpu_ticks()
        while time.sleep(0.5) or self.cpu_ticks() > earlier:
            earlier = self.cpu_ticks()
        self.assertLess(earlier - left, 10 * for_one)
