#!/usr/bin/env python3
"""Times greedy transcription of up to 30 s of speech in tfx and in faster-whisper on CTranslate2, in turns.

    compare_whisper.py --tfx build/release/bin/tfx SPEECH_FILE

It downloads the model. Times include reading the file, and leave out loading. The language is given, as faster-whisper
would run its encoder once more to detect it. Needs `pip install faster-whisper torch transformers`.
"""

import argparse
import difflib
import tempfile
import time
from functools import partial

import ctranslate2
import faster_whisper
import transformers
from huggingface_hub import snapshot_download
from turns import Entrant, race, run_program, sum_of


def transcribe(model: faster_whisper.WhisperModel, speech: str, language: str) -> str:
    segments, _ = model.transcribe(speech, language=language, beam_size=1, temperature=0, without_timestamps=True)
    return "".join(segment.text for segment in segments)


def reference_text(folder: str, speech: str, language: str) -> str:
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    mel = processor(faster_whisper.decode_audio(speech), sampling_rate=16000, return_tensors="pt").input_features
    tokens = transformers.WhisperForConditionalGeneration.from_pretrained(folder).generate(mel, language=language)
    return str(processor.decode(tokens[0], skip_special_tokens=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech")
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    folder = snapshot_download(args.model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        ctranslate2.converters.TransformersConverter(folder, copy_files=["tokenizer.json"]).convert(scratch, force=True)
        load = partial(faster_whisper.WhisperModel, scratch, device="cpu", cpu_threads=args.threads)
        floats, bytes_ = load(compute_type="float32"), load(compute_type="int8")
    exact = reference_text(folder, args.speech, args.language).split()

    def agreement(text: str) -> str:
        same = sum(block.size for block in difflib.SequenceMatcher(None, exact, text.split()).get_matching_blocks())
        return f"{same} of {len(exact)}"

    def ours(*flags: str) -> tuple[float, str]:
        result = run_program(
            args.tfx, "transcribe", "-m", folder, "-t", args.threads, args.speech, "-l", args.language, *flags
        )
        return sum_of(r" in ([\d.]+) s\]", result.stderr), agreement(result.stdout)

    def theirs(model: faster_whisper.WhisperModel) -> tuple[float, str]:
        start = time.perf_counter()
        text = transcribe(model, args.speech, args.language)
        return time.perf_counter() - start, agreement(text)

    entrants = [
        Entrant("float", "tfx", [ours]),
        Entrant("float", "CTranslate2", [partial(theirs, floats)]),
        Entrant("8-bit", "tfx --quant Q8_0", [partial(ours, "--quant", "Q8_0")]),
        Entrant("8-bit", "CTranslate2", [partial(theirs, bytes_)]),
    ]
    race(entrants, args.rounds, "Words as in transformers")


if __name__ == "__main__":
    main()
