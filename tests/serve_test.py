"""`tfx serve` on a tiny random model, through plain HTTP. check_server.py uses OpenAI's client and a real model."""

import base64
import io
import json
import select
import struct
import subprocess
import time
import unittest
import wave
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from commands import AUDIO, BIN, DATA, QWEN, CommandTest, tfx

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
HELLO = {"messages": [{"role": "user", "content": "hello"}], "temperature": 0, "max_tokens": 12}
ENDLESS = {"prompt": "x", "max_tokens": 10**6, "grammar": "root ::= run{1000}\nrun ::= [a-z]{1000}"}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "time")]


class ServerTest(CommandTest):
    def start(self, *flags, model=QWEN):
        command = [BIN / "tfx", "serve", "-m", model, "--port", "0", "-t", "1", "-c", "2000000", *map(str, flags)]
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

    def choice(self, **changes):
        return self.ask(CHAT, HELLO | changes)["choices"][0]

    def events(self, route, body):
        *events, done, _ = self.send(route, body | {"stream": True}).getresponse().read().decode().split("\n\n")
        self.assertEqual(done, "data: [DONE]")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def test_chat_equals_run_and_its_stream(self):
        self.start()
        self.assertEqual(self.ask("/health"), {"status": "ok"})
        self.assertEqual(self.ask("/v1/models")["data"], [self.ask("/v1/models/qwen3.gguf")])
        answer = self.ask(CHAT, HELLO)
        text = answer["choices"][0]["message"]["content"]
        run = subprocess.run(
            [BIN / "tfx", "run", "-m", QWEN, "-p", "hello", "--temp", "0", "-n", "12"], capture_output=True
        )
        self.assertEqual(text + "\n", run.stdout.decode())
        self.assertEqual((answer["choices"][0]["finish_reason"], answer["usage"]["completion_tokens"]), ("length", 12))

        *chunks, last = self.events(CHAT, HELLO | {"stream_options": {"include_usage": True}})
        self.assertEqual("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks), text)
        self.assertEqual([chunk["choices"][0]["finish_reason"] for chunk in chunks[-2:]], [None, "length"])
        self.assertEqual(last["usage"]["prompt_tokens_details"]["cached_tokens"], last["usage"]["prompt_tokens"] - 1)

    def test_output_options(self):
        self.start()
        stopped = self.choice(grammar='root ::= "<think>hm</think>one, two"', stop=",", max_tokens=None)
        self.assertEqual(stopped["message"], {"role": "assistant", "content": "one", "reasoning_content": "hm"})
        self.assertEqual(stopped["finish_reason"], "stop")
        (token,) = self.output("tokenize", "-m", QWEN, "-p", "#").split()
        biased = self.choice(logit_bias={token: 100}, logprobs=True, top_logprobs=2)
        self.assertEqual(biased["message"]["content"], "#" * 12)
        self.assertEqual(
            [(e["bytes"], len(e["top_logprobs"])) for e in biased["logprobs"]["content"]], [([35], 2)] * 12
        )
        bound = self.choice(response_format={"type": "json_schema", "json_schema": {"schema": CITY}}, max_tokens=None)
        self.assertIn(json.loads(bound["message"]["content"]), [{"city": "Oslo"}, {"city": "Lima"}])

    def test_tool_round_trip(self):
        self.start()
        forced = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "time"}}, "max_tokens": None}
        choice = self.choice(**forced)
        (call,) = choice["message"]["tool_calls"]
        self.assertEqual((choice["finish_reason"], call["function"]["name"]), ("tool_calls", "time"))
        self.assertIn(json.loads(call["function"]["arguments"])["city"], ["Oslo", "Lima"])
        self.assertEqual(
            self.events(CHAT, HELLO | forced)[1]["choices"][0]["delta"], {"tool_calls": [call | {"index": 0}]}
        )
        messages = [*HELLO["messages"], choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": "9"}]
        self.assertTrue(self.choice(messages=messages, tools=TOOLS)["message"]["content"])

    def test_completions_and_embeddings(self):
        self.start()
        ids = [int(word) for word in self.output("tokenize", "-m", QWEN, "-p", "one two").split()]
        choices = self.ask(COMPLETIONS, {"prompt": ["one two", ids], "temperature": 0, "n": 2, "echo": True})["choices"]
        self.assertEqual([(c["index"], c["text"]) for c in choices], [(i, choices[0]["text"]) for i in range(4)])
        chunks = self.events(COMPLETIONS, {"prompt": ids, "temperature": 0, "logprobs": 1})
        self.assertEqual("one two" + "".join(chunk["choices"][0]["text"] for chunk in chunks), choices[0]["text"])
        self.assertEqual(sum(len(chunk["choices"][0]["logprobs"]["tokens"]) for chunk in chunks), 16)

        plain = self.ask(EMBEDDINGS, {"input": ["x", "one two"]})["data"][1]["embedding"]
        packed = self.ask(EMBEDDINGS, {"input": ids, "encoding_format": "base64"})["data"][0]["embedding"]
        self.assertEqual(list(struct.unpack("<64f", base64.b64decode(packed))), plain)

    def test_images_are_alike_in_run_chat_and_serve(self):
        model, file, other = DATA / "vision/model", DATA / "vision/files/alpha.png", DATA / "vision/files/exif-6.jpg"
        flags = ("-m", model, "--temp", 0, "-n", 12)
        if "reads no images" in tfx("run", *flags, "-p", "hello", "--image", file).stderr:
            self.skipTest("built without the image libraries")
        text = self.output("run", *flags, "-p", "hello", "--image", file)
        self.assertNotEqual(text, self.output("run", *flags, "-p", "hello", "--image", other))
        mmproj = ("--mmproj", DATA / "vision/mmproj.gguf")
        self.assertEqual(text, self.output("chat", *flags, *mmproj, input=f"/image {file}\nhello\n"))
        self.check_fails(1, "--mmproj", "run", "-m", QWEN, "-p", "hello", "--image", file)
        self.check_fails(1, "serve_test.py: the image is neither", "run", *flags, "-p", "hello", "--image", __file__)

        def request(url):
            parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "hello"}]
            return HELLO | {"messages": [{"role": "user", "content": parts}]}

        self.start(model=model)
        inline = "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()
        self.assertEqual(self.choice(**request(inline))["message"]["content"] + "\n", text)
        self.assertIn("nothing is fetched", self.ask(CHAT, request(file.as_uri()), 400)["message"])
        self.assertIn("cut or damaged", self.ask(CHAT, request(inline[:-80]), 400)["message"])

    def test_sounds_are_alike_in_run_chat_and_serve(self):
        model, file = AUDIO / "model", DATA / "audio/files/44100-2-PCM_16.flac"
        flags = ("--temp", 0, "-n", 12, "-l", "7-inf")
        if "no sound files" in tfx("run", "-m", model, *flags, "--audio", file).stderr:
            self.skipTest("built without libsndfile")
        text = self.output("run", "-m", model, *flags, "--audio", file)
        gguf = ("-m", AUDIO / "tiny.gguf", "--mmproj", AUDIO / "mmproj-tiny.gguf", "-sys", "Perform ASR.")
        self.assertEqual(text, self.output("chat", *gguf, *flags, input=f"/audio {file}\n\n"))
        self.check_fails(1, "serve_test.py: the sound is not WAV", "run", "-m", model, "--audio", __file__)
        self.check_fails(1, "need 'lfm2'", "run", *gguf, "--image", file)

        def request(data):
            parts = [
                {"type": "input_audio", "input_audio": {"data": base64.b64encode(data).decode(), "format": "flac"}}
            ]
            messages = [{"role": "system", "content": "Perform ASR."}, {"role": "user", "content": parts}]
            return HELLO | {"messages": messages, "logit_bias": {"7": -100}}

        self.start(model=model)
        self.assertEqual(self.choice(**request(file.read_bytes()))["message"]["content"] + "\n", text)
        self.assertIn("damaged", self.ask(CHAT, request(file.read_bytes()[:-80]), 400)["message"])

    def test_bad_requests_are_named(self):
        self.start("--max-body", 20000)
        for words, changes in {
            "'messages' needs": {"messages": []},
            "'messages[0].role'": {"messages": [{"role": "pirate", "content": ""}]},
            "'messages[0].content[0].type'": {"messages": [{"role": "user", "content": [{"type": "video"}]}]},
            "'max_tokens'": {"max_tokens": -1},
            "temperature": {"temperature": -1},
            "'stream'": {"stream": "yes"},
            "'logit_bias.999'": {"logit_bias": {"999": 1}},
            "'tool_choice'": {"tool_choice": "required"},
            "multipleOf": {"response_format": {"type": "json_schema", "json_schema": {"schema": {"multipleOf": 2}}}},
        }.items():
            self.assertIn(words, self.ask(CHAT, HELLO | changes, 400)["message"])
        for body in (b"", b"{", b"[]", b'{"prompt": "\xff"}', b"[" * 9999, b'{"prompt": []}', b'{"prompt": [-1]}'):
            self.ask(COMPLETIONS, body, 400)
        self.assertIn("20000", self.ask(COMPLETIONS, {"prompt": "x" * 20000}, 413)["message"])
        self.ask("/v2", status=404)
        self.ask("/v1/models", status=403, Host="example.org")
        self.ask(CHAT, HELLO, 403, Origin="https://example.org")
        self.check_fails(1, "cannot listen", "serve", "-m", QWEN, "--port", self.port)

    def test_api_key(self):
        self.start("--api-key", "secret")
        self.ask("/health")
        for header in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Bearer secrets"}):
            self.assertEqual(self.ask(CHAT, HELLO, 401, **header)["code"], "invalid_api_key")
        self.ask(CHAT, HELLO, Authorization="Bearer secret")

    def wait_for(self, status):
        deadline = time.monotonic() + 30
        while self.send(CHAT, HELLO).getresponse().status != status:
            self.assertLess(time.monotonic(), deadline)

    def test_a_client_that_leaves_frees_its_own_slot(self):
        self.start("-np", 2, "--max-queue", 0)
        staying = self.send(COMPLETIONS, ENDLESS | {"stream": True}).getresponse()
        for stream in (True, False):
            leaving = self.send(COMPLETIONS, ENDLESS | {"stream": stream})
            time.sleep(1)
            self.wait_for(429)
            self.assertEqual(self.ask(CHAT, HELLO, 429)["code"], "queue_full")
            leaving.close()
            self.wait_for(200)
        self.process.terminate()
        self.assertEqual(staying.read().decode().count("the server is stopping"), 1)
        self.assertEqual(self.process.wait(30), 0)

    def test_a_client_that_leaves_ends_the_encoding_of_its_sounds(self):
        def request(levels):
            parts = []
            for level in levels:
                with io.BytesIO() as file, wave.open(file, "wb") as sound:
                    sound.setparams((1, 1, 1000, 0, "NONE", ""))
                    sound.writeframes(bytes([level, 0]) * 50_000)
                    parts.append(
                        {"type": "input_audio", "input_audio": {"data": base64.b64encode(file.getvalue()).decode()}}
                    )
            return HELLO | {"messages": [{"role": "user", "content": parts}], "max_tokens": 1}

        def cpu_ticks():
            return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]))

        self.start(model=AUDIO / "model")
        if b"no sound files" in self.send(CHAT, request([99])).getresponse().read():
            self.skipTest("built without libsndfile")
        idle = cpu_ticks()
        self.ask(CHAT, request([98]))
        for_one = cpu_ticks() - idle
        leaving = self.send(CHAT, request(range(1, 33)))
        while cpu_ticks() < idle + 3 * for_one and not select.select([leaving.sock], [], [], 0.01)[0]:
            pass
        leaving.close()
        earlier = left = cpu_ticks()
        while time.sleep(0.5) or cpu_ticks() > earlier:
            earlier = cpu_ticks()
        self.assertLess(earlier - left, 10 * for_one)

    def test_concurrent_answers_equal_lone_ones(self):
        self.start()
        requests = [{"messages": [{"role": "user", "content": f"{i} " * 60 * i}], "max_tokens": 80} for i in range(8)]
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda request: self.choice(**request), requests))
        self.assertEqual(together, [self.choice(**request) for request in requests])


if __name__ == "__main__":
    unittest.main()
