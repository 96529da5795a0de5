#!/usr/bin/env python3
"""Records the values inside one forward pass of a PyTorch model, for `tfx compare`.

    tfx-record openai-community/gpt2 -o gpt2.safetensors
    tfx-record --module my_model.py:build --tokens ids.txt -o mine.safetensors

It needs torch and safetensors, and transformers for a model that is given by name.
"""

import argparse
import runpy
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

LEAST_TOKENS, MOST_TOKENS = 64, 1024


@dataclass
class Event:
    """The start or the end of a module's call, with the values that have a row for each token."""

    path: str
    side: str  # "in" or "out"
    values: list[torch.Tensor]


def rows_in(value: Any, tokens: int) -> Iterator[torch.Tensor]:
    """Yields a copy, as [token][width], of each float tensor that has a batch of one or none."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for member in value:
            yield from rows_in(member, tokens)
    elif isinstance(value, torch.Tensor) and value.is_floating_point() and value.dim() >= 2 and value.numel() > 0:
        batched = value.dim() > 2 and value.shape[:2] == (1, tokens)
        if batched or value.shape[0] == tokens:
            yield value.detach().reshape(tokens, -1).to("cpu", torch.float32, copy=True).contiguous()


def run(module: torch.nn.Module, ids: list[int]) -> tuple[list[Event], Any]:
    events: list[Event] = []
    for path, part in module.named_modules():

        def before(_: Any, args: Any, kwargs: Any, path: str = path) -> None:
            events.append(Event(path, "in", list(rows_in([args, kwargs.get("hidden_states"), kwargs], len(ids)))[:1]))

        def after(_: Any, __: Any, result: Any, path: str = path) -> None:
            events.append(Event(path, "out", list(rows_in(result, len(ids)))))

        if path:
            part.register_forward_pre_hook(before, with_kwargs=True)
            part.register_forward_hook(after)
    with torch.no_grad():
        return events, module.float().eval()(torch.tensor([ids]))


def find_layers(module: torch.nn.Module, events: list[Event], holder: str | None) -> set[str]:
    """The layers are the children of `holder`, or else the numbered modules with the most weights that take rows."""
    groups: dict[str, set[str]] = {}
    for event in events:
        parent, _, name = event.path.rpartition(".")
        if event.side == "in" and event.values and (name.isdigit() if holder is None else parent == holder):
            groups.setdefault(parent, set()).add(event.path)
    if not groups:
        raise ValueError("no list of layers was found; --layers names the module that holds them")
    return max(
        groups.values(), key=lambda paths: sum(w.numel() for p in paths for w in module.get_submodule(p).parameters())
    )


def name_values(events: list[Event], layers: set[str], output: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    """Gives each distinct value one name: that of the outermost module which returns it."""
    named = {"output": output[0]} if output else {}
    section, layer, count = "before", "", 0
    for order, event in enumerate(events):
        if event.path in layers and event.values:
            named[f"layers.{count}.{event.side}put"] = event.values[0]
            count += event.side == "out"
            section, layer = (f"layers.{count}", event.path + ".") if event.side == "in" else ("after", "")
            continue
        for index, value in enumerate(event.values):
            twins = [n for n, v in named.items() if n.startswith((section + ".", "output")) and torch.equal(v, value)]
            path = event.path.removeprefix(layer)
            if twins and event.side == "out" and f"/{path}." in twins[0] and twins[0].endswith(":out"):
                del named[twins.pop(0)]
            if not twins:
                named[f"{section}.{order:06}/{path}:{event.side}{index or ''}"] = value
    return named


def record(module: torch.nn.Module, ids: list[int], holder: str | None = None) -> dict[str, torch.Tensor]:
    events, result = run(module, ids)
    if isinstance(result, Mapping):
        result = result.get("logits", result)
    output = list(rows_in(result, len(ids))) or list(rows_in(result, 1))  # A head may pool the rows into one.
    values = name_values(events, find_layers(module, events, holder), output)
    return values | {"tokens": torch.tensor(ids, dtype=torch.int32)}


def load_transformers(name: str, trusts: bool) -> torch.nn.Module:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trusts)
    stated = next(iter(config.architectures or []), "")
    has_own_code = trusts and getattr(config, "auto_map", None)
    loader = getattr(transformers, "" if has_own_code else stated, transformers.AutoModelForCausalLM)
    model = loader.from_pretrained(name, dtype=torch.float32, attn_implementation="eager", trust_remote_code=trusts)
    model.config.get_text_config().use_cache = False
    if hasattr(model, "set_experts_implementation"):  # The grouped products take only some sizes.
        model.set_experts_implementation("eager")
    return model


def load_module(source: str) -> torch.nn.Module:
    file, _, name = source.rpartition(":")
    sys.path.insert(0, str(Path(file).parent))
    made = runpy.run_path(file).get(name) if file else None
    if made is None:
        raise ValueError(f"--module takes FILE:NAME, where the file defines that name, and not '{source}'")
    return made if isinstance(made, torch.nn.Module) else made()


def settings_of(module: torch.nn.Module) -> dict[str, int]:
    config = getattr(module, "config", None)
    settings = config.get_text_config().to_dict() if hasattr(config, "get_text_config") and config else {}
    return {name: value for name, value in settings.items() if type(value) is int and value > 0}


def choose_tokens(module: torch.nn.Module, args: argparse.Namespace) -> list[int]:
    """Random tokens serve any model. There are enough of them to leave its window, if that is not too long."""
    settings = settings_of(module)
    context = settings.get("max_position_embeddings", settings.get("n_positions", sys.maxsize))
    names = ("sliding_window", "window_size", "attention_window", "attention_chunk_size", "local_attention")
    window = max((settings[name] for name in names if settings.get(name, context) < context), default=0)
    table = max(
        (part for part in module.modules() if isinstance(part, torch.nn.Embedding)),
        key=lambda t: t.num_embeddings,
        default=None,
    )
    vocabulary = settings.get("vocab_size", table.num_embeddings if table else 0)
    if args.tokens:
        ids = [int(word) for word in args.tokens.read_text(encoding="utf-8-sig").split()]
    elif args.prompt is not None:
        import transformers

        ids = transformers.AutoTokenizer.from_pretrained(args.model, trust_remote_code=args.trust_remote_code).encode(
            args.prompt
        )
    elif vocabulary:
        count = args.count or min(context, max(LEAST_TOKENS, window + 16 if window <= MOST_TOKENS else 0))
        ids = torch.randint(
            min(4, vocabulary - 1), vocabulary, (count,), generator=torch.Generator().manual_seed(0)
        ).tolist()
    else:
        raise ValueError("the module has no embedding table to draw tokens for; give --tokens")
    if len(ids) < 2 or len(ids) > context or min(ids) < 0 or max(ids) >= (vocabulary or sys.maxsize):
        raise ValueError("there must be at least 2 tokens, within the model's context and vocabulary")
    if window >= len(ids):
        print(f"warning: {len(ids)} tokens do not test the window of {window}; -n gives more", file=sys.stderr)
    return ids


def is_recording(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return bool((file.metadata() or {}).get("format") == "tfx-record")
    except SafetensorError:
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("model", nargs="?", type=lambda name: name.removeprefix("hf:"), help="a folder, or OWNER/REPO")
    source.add_argument("--module", help="FILE:NAME of a torch.nn.Module that takes [1, tokens] ids, or of its maker")
    text = parser.add_mutually_exclusive_group()
    text.add_argument("-p", "--prompt", help="a text, in place of random tokens")
    text.add_argument("--tokens", type=Path, help="a file of token ids")
    text.add_argument("-n", "--count", type=int, help="the number of random tokens")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--layers", help="the path of the module whose children are the layers, if the guess is wrong")
    parser.add_argument("--trust-remote-code", action="store_true", help="run the checkpoint's own Python")
    args = parser.parse_args()
    if args.module and args.prompt is not None:
        parser.error("a module has no tokenizer, so it takes --tokens")
    try:
        if args.output.exists() and not is_recording(args.output):
            raise ValueError(f"{args.output} is not an earlier recording, so it is not replaced")
        module = load_module(args.module) if args.module else load_transformers(args.model, args.trust_remote_code)
        values = record(module, choose_tokens(module, args), args.layers)
        save_file(values, args.output, {"format": "tfx-record"})
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"error: {error}")
    print(f"[wrote {len(values) - 1} values of {len(values['tokens'])} tokens to {args.output}]", file=sys.stderr)


if __name__ == "__main__":
    main()
