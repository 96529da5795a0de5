#!/usr/bin/env python3
"""Compares tfx with transformers in float32 on published embedders, rerankers, Whisper and SmolVLM.

It downloads the models, so it is not among the tests. Needs `pip install torch torchvision sentence-transformers
openai librosa`. Each model is served with no flag but its name, and asked through OpenAI's client.

    check_real_encoders.py build/release/bin/tfx SPEECH_FILE IMAGE_FILE [MODEL...]
"""

import base64
import contextlib
import subprocess
import sys
from pathlib import Path

import librosa
import numpy as np
import openai
import sentence_transformers
import torch
import transformers
from check_real_model import TEXT

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"]
MODELS += ["FacebookAI/xlm-roberta-base", "cross-encoder/ms-marco-MiniLM-L6-v2", "openai/whisper-tiny"]
MODELS += ["HuggingFaceTB/SmolVLM-256M-Instruct"]
TEXTS = [*filter(str.strip, TEXT.splitlines()), "Berlin has 3.5 million inhabitants.", "The river rose. " * 25, "ﬁ ①"]
QUERY, QUESTION = "How many people live in Berlin?", "Describe this image."


@contextlib.contextmanager
def serving(program, name):
    command = [program, "serve", "-m", name if Path(name).exists() else f"hf:{name}", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if line.startswith("listening"):
                    yield openai.OpenAI(base_url=f"{line.split()[-1]}/v1", api_key="none")
                    return
            sys.exit(line)
        finally:
            server.kill()


def check_embedder(client, name):
    model = sentence_transformers.SentenceTransformer(name, model_kwargs={"dtype": torch.float32})
    # A folder without modules says nothing of normalising, and tfx then does it.
    wanted = model.encode(TEXTS, normalize_embeddings=True)
    vectors = np.array([one.embedding for one in client.embeddings.create(model=name, input=TEXTS).data])
    error = np.linalg.norm(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) - wanted, axis=1).max()
    return error < 0.01, f"the worst relative error is {error:.1e}"


def check_reranker(client, name):
    pairs = [(QUERY, text) for text in TEXTS]
    wanted = sentence_transformers.CrossEncoder(name).predict(pairs, activation_fn=torch.nn.Identity())
    results = client.post("/rerank", cast_to=object, body={"query": QUERY, "documents": TEXTS})["results"]
    error = max(abs(one["relevance_score"] - wanted[one["index"]]) for one in results)
    return error < 0.05, f"the worst error of a score is {error:.1e}"


def check_whisper(client, name, speech):
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    mel = processor(librosa.load(speech, sr=16000)[0], sampling_rate=16000, return_tensors="pt").input_features
    wanted = processor.decode(model.generate(mel)[0], skip_special_tokens=True).strip()
    return compare(client.audio.transcriptions.create(model=name, file=speech).text, wanted)


def check_vision(client, name, image):
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    url = f"data:image/{image.suffix[1:]};base64,{base64.b64encode(image.read_bytes()).decode()}"

    def asking(part):
        return [{"role": "user", "content": [part, {"type": "text", "text": QUESTION}]}]

    inputs = processor.apply_chat_template(
        asking({"type": "image", "url": url}),
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    made = model.generate(**inputs, do_sample=False, max_new_tokens=48)[0, inputs.input_ids.shape[1] :]
    messages = asking({"type": "image_url", "image_url": {"url": url}})
    answer = client.chat.completions.create(model=name, messages=messages, temperature=0, max_tokens=48)
    return compare(answer.choices[0].message.content.strip(), processor.decode(made, skip_special_tokens=True).strip())


def compare(text, wanted):
    return text == wanted, f"both give {text!r}" if text == wanted else f"tfx gives {text!r}, and not {wanted!r}"


def main(program, speech, image, *names):
    passed = True
    for name in names or MODELS:
        config = transformers.AutoConfig.from_pretrained(name)
        with serving(program, name) as client:
            if config.model_type == "whisper":
                good, finding = check_whisper(client, name, Path(speech))
            elif hasattr(config, "vision_config"):
                good, finding = check_vision(client, name, Path(image))
            elif config.architectures[0].endswith("ForSequenceClassification"):
                good, finding = check_reranker(client, name)
            else:
                good, finding = check_embedder(client, name)
        print(f"{'ok' if good else 'WRONG'}: {name}: {finding}", flush=True)
        passed &= good
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
