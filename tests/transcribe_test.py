"""`tfx transcribe` and its routes, against what transformers transcribed."""

import html
import io
import json
import re
import unittest
import wave

from commands import DATA, QWEN
from server import ServerTest

MODEL, SOUND = DATA / "whisper/model", DATA / "whisper/long.flac"
LONG = json.loads((DATA / "whisper/expected.json").read_text())["cases"]["long"]
TEXT = "".join(segment["text"] for segment in LONG["segments"])
ROUTE, FORM = "/v1/audio/transcriptions", {"Content-Type": "multipart/form-data; boundary=boundary"}


def form(**fields):
    parts = [
        b'--boundary\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
        % (name.encode(), value if isinstance(value, bytes) else value.encode())
        for name, value in fields.items()
    ]
    return b"".join(parts) + b"--boundary--\r\n"


def hum(seconds):
    with io.BytesIO() as file, wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 2000, 0, "NONE", ""))
        sound.writeframes(bytes([40, 128, 200, 128]) * 500 * seconds)
        return file.getvalue()


class Transcription(ServerTest):
    def transcribe(self, *flags, **options):
        return self.output("transcribe", "-m", MODEL, *flags, **options)

    def test_each_format_has_the_segments(self):
        self.assertEqual(self.transcribe(SOUND).strip(), TEXT.strip())
        result = json.loads(self.transcribe(SOUND, "--format", "json"))
        segments = [{"times": [one["start"], one["end"]], "text": one["text"]} for one in result["segments"]]
        self.assertEqual((segments, result["language"]), (LONG["segments"], LONG["detected"]))

        wanted = [(*one["times"], one["text"].split()) for one in LONG["segments"]]
        for suffix, start, mark, decode in [("srt", "1\n", ",", str), ("vtt", "WEBVTT\n\n", r"\.", html.unescape)]:
            self.transcribe(SOUND, "-o", path := self.folder / f"out.{suffix}")
            self.assertTrue(path.read_text().startswith(start))
            cues = re.findall(
                rf"00:00:(\d\d){mark}(\d{{3}}) --> 00:00:(\d\d){mark}(\d{{3}})\n(.+)\n\n", path.read_text()
            )
            self.assertEqual(
                [(float(f"{a}.{b}"), float(f"{c}.{d}"), decode(e).split()) for a, b, c, d, e in cues], wanted
            )

    def test_a_pipe_is_read_like_a_file(self):
        piped = self.transcribe("-", input=SOUND.read_bytes().decode("latin-1"), encoding="latin-1")
        self.assertEqual(piped, self.transcribe(SOUND))

    def test_a_failure_names_its_cause_and_keeps_the_old_output(self):
        (out := self.folder / "out.srt").write_text("old")
        (cut := self.folder / "cut.flac").write_bytes(SOUND.read_bytes()[:-9000])
        for words, *arguments in [
            ("cut.flac: the sound is cut", "-m", MODEL, cut),
            ("not WAV, FLAC, Ogg or MP3", "-m", MODEL, __file__),
            ("en de fr", "-m", MODEL, SOUND, "-l", "xx"),
            ("`tfx run`", "-m", QWEN, SOUND),
        ]:
            self.check_fails(1, words, "transcribe", *arguments, "-o", out)
        self.assertEqual(out.read_text(), "old")

    def test_the_server_answers_as_the_command_does(self):
        self.start(model=MODEL, context=None)
        file = SOUND.read_bytes()
        self.assertEqual(self.ask(ROUTE, form(file=file, model="any"), **FORM), {"text": TEXT.strip()})
        for name in ("text", "srt", "vtt"):
            answer = self.send(ROUTE, form(file=file, response_format=name, language="de"), **FORM).getresponse()
            self.assertEqual(answer.read().decode(), self.transcribe(SOUND, "--format", name, "-l", "de"))
        translated = self.ask("/v1/audio/translations", form(file=file, response_format="verbose_json"), **FORM)
        self.assertEqual(translated, json.loads(self.transcribe(SOUND, "--format", "json", "--translate")))

        for name, value in [("response_format", "doc"), ("temperature", "warm"), ("stream", "true"), ("other", "1")]:
            self.assertEqual(self.ask(ROUTE, form(file=file, **{name: value}), 400, **FORM)["param"], name)
        self.assertEqual(self.ask(ROUTE, form(model="any"), 400, **FORM)["param"], "file")
        self.assertIn("not WAV", self.ask(ROUTE, form(file=b"plain words"), 400, **FORM)["message"])
        self.assertIn("multipart", self.ask(ROUTE, {"file": "a"}, 400)["message"])
        self.assertIn(ROUTE, self.ask("/v1/embeddings", {"input": "a"}, 400)["message"])

    def test_a_language_model_does_not_transcribe(self):
        self.start()
        self.assertIn("/v1/chat/completions", self.ask(ROUTE, form(file=SOUND.read_bytes()), 400, **FORM)["message"])

    def test_a_client_that_leaves_ends_its_transcription(self):
        self.start(model=MODEL, context=None)
        self.check_leaving_ends_the_work(ROUTE, form(file=hum(60)), form(file=hum(6000)), **FORM)


if __name__ == "__main__":
    unittest.main()
