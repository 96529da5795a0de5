#!/usr/bin/env python3
"""Times greedy transcription of up to 30 s of speech in tfx and in faster-whisper on CTranslate2, in turns.

    compare_whisper.py --tfx build/release/bin/tfx SPEECH_FILE

It downloads the model. Times include reading the file and detecting its language, and leave out loading. Needs
`pip install faster-whisper torch transformers`; the last two only convert the model.
"""

import argparse
import difflib
import tempfile
import time
from functools import partial

import ctranslate2
import faster_whisper
from huggingface_hub import snapshot_download
from turns import Entrant, race, run_program, sum_of


def transcribe(model: faster_whisper.WhisperModel, speech: str) -> str:
    segments, _ = model.transcribe(speech, beam_size=1, temperature=0, without_timestamps=True)
    return "".join(segment.text for segment in segments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech")
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    folder = snapshot_download(args.model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        ctranslate2.converters.TransformersConverter(folder, copy_files=["tokenizer.json"]).convert(scratch, force=True)
        load = partial(faster_whisper.WhisperModel, scratch, device="cpu", cpu_threads=args.threads)
        floats, bytes_ = load(compute_type="float32"), load(compute_type="int8")
    exact = transcribe(floats, args.speech).split()

    def agreement(text: str) -> str:
        same = sum(block.size for block in difflib.SequenceMatcher(None, exact, text.split()).get_matching_blocks())
        return f"{same} of {len(exact)}"

    def ours(*flags: str) -> tuple[float, str]:
        result = run_program(args.tfx, "transcribe", "-m", folder, "-t", args.threads, args.speech, *flags)
        return sum_of(r" in ([\d.]+) s\]", result.stderr), agreement(result.stdout)

    def theirs(model: faster_whisper.WhisperModel) -> tuple[float, str]:
        start = time.perf_counter()
        text = transcribe(model, args.speech)
        return time.perf_counter() - start, agreement(text)

    entrants = [
        Entrant("float", "tfx", [ours]),
        Entrant("float", "CTranslate2", [partial(theirs, floats)]),
        Entrant("8-bit", "tfx --quant Q8_0", [partial(ours, "--quant", "Q8_0")]),
        Entrant("8-bit", "CTranslate2", [partial(theirs, bytes_)]),
    ]
    race(entrants, args.rounds, "Words as in float")


if __name__ == "__main__":
    main()
