"""`tfx embed`, `tfx rerank`, their routes and the search example, against what sentence-transformers computed."""

import json
import math
import unittest

from commands import DATA, QWEN
from server import ServerTest

MODELS = DATA / "retrieval"
EXPECTED = json.loads((MODELS / "expected.json").read_text())
CASES, QUERY, LONG = EXPECTED["cases"], EXPECTED["query"], EXPECTED["long"] * 4
TEXTS = [text for text in EXPECTED["texts"] if text]
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"


class Retrieval(ServerTest):
    def lines(self, *arguments, **options):
        return [json.loads(line) for line in self.output(*arguments, **options).splitlines()]

    def check_vectors(self, results, wanted):
        self.assertEqual([result["index"] for result in results], [*range(len(wanted))])
        for result, vector in zip(results, wanted, strict=True):
            self.assertLess(math.dist(result["embedding"], vector) / math.hypot(*vector), 5e-3)

    def check_ranking(self, results, count):
        wanted = sorted(enumerate(CASES["bert-reranker"]["scores"]), key=lambda pair: -pair[1])[:count]
        for result, (index, score) in zip(results, wanted, strict=True):
            self.assertEqual(result["index"], index)
            self.assertAlmostEqual(result["relevance_score"], score, delta=5e-3)

    def test_embeddings(self):
        case, embed = CASES["bert-dense"], ("embed", "-m", MODELS / "bert-dense")
        wanted = [vector for vector, text in zip(case["vectors"], EXPECTED["texts"], strict=True) if text]
        self.check_vectors(self.lines(*embed, "-f", "-", input="\r \r".join(TEXTS)), wanted)
        self.check_vectors(self.lines(*embed, "-p", TEXTS[0], "--prompt-name", "document"), [case["document"]])
        self.check_vectors(self.lines(*embed, "-p", LONG, "--truncate"), [case["cut"]])
        self.check_fails(1, "90", *embed, "-p", LONG)

        self.start(model=MODELS / "bert-dense", context=None)
        self.check_vectors(self.ask(EMBEDDINGS, {"input": TEXTS})["data"], wanted)
        self.check_vectors(self.ask(EMBEDDINGS, {"input": TEXTS[0], "dimensions": 4})["data"], [wanted[0][:4]])
        self.check_vectors(self.ask(EMBEDDINGS, {"input": LONG, "truncate": True})["data"], [case["cut"]])
        error = self.ask(EMBEDDINGS, {"input": ["a", LONG]}, 400)
        self.assertEqual((error["code"], error["param"]), ("context_length_exceeded", "input[1]"))
        self.assertRegex(error["message"], r"\d{3} tokens.* 90")
        self.assertEqual(self.ask(EMBEDDINGS, {"input": "a", "dimensions": 10}, 400)["param"], "dimensions")

    def test_reranking(self):
        rerank = ("rerank", "-m", MODELS / "bert-reranker", "-q", QUERY, "-f", "-")
        results = self.lines(*rerank, "--top-n", 3, input="\n".join(TEXTS))
        self.check_ranking(results, 3)
        self.assertEqual([result["document"] for result in results], [TEXTS[result["index"]] for result in results])

        self.start(model=MODELS / "bert-reranker", context=None)
        request = {"query": QUERY, "documents": TEXTS}
        self.check_ranking(self.ask(RERANK, request)["results"], len(TEXTS))
        objects = {"documents": [{"text": text} for text in TEXTS], "top_n": 2}
        self.check_ranking(self.ask(RERANK, request | objects)["results"], 2)
        self.assertEqual(self.ask(RERANK, request | {"documents": []})["results"], [])
        for name, value in [("query", None), ("documents", "one"), ("documents", [LONG]), ("top_n", 0)]:
            self.assertEqual(self.ask(RERANK, request | {name: value}, 400)["param"], name)

    def test_a_model_of_the_wrong_kind_is_named_with_its_use(self):
        encoder, reranker = MODELS / "bert", MODELS / "bert-reranker"
        for arguments in [
            ("run", "-p", "a"),
            ("chat",),
            ("rerank", "-q", "a", "-p", "b"),
            ("perplexity", "-f", __file__),
        ]:
            self.check_fails(1, "`tfx embed`", *arguments, "-m", encoder, input="a")
        self.check_fails(1, "`tfx rerank`", "embed", "-m", reranker, "-p", "a")
        self.check_fails(1, "`tfx run`", "rerank", "-m", QWEN, "-q", "a", "-p", "b")

        self.start(model=encoder, context=None)
        request = {"messages": [{"role": "user", "content": "a"}], "prompt": "a", "query": "a", "documents": ["b"]}
        for route in ("/v1/chat/completions", "/v1/completions", RERANK):
            self.assertRegex(self.ask(route, request, 400)["message"], "a text encoder.*/v1/embeddings")

    def test_a_client_that_leaves_ends_its_embeddings(self):
        self.start()
        self.check_leaving_ends_the_work(EMBEDDINGS, {"input": [[5] * 2000] * 2}, {"input": [[5] * 2000] * 200})

    def test_the_search_example_names_its_sources(self):
        (notes := self.folder / "notes/deep").mkdir(parents=True)
        (notes / "a.md").write_text("\n\nThe river rose.\n")
        (notes.parent / "b.txt").write_bytes("\ufeffCrème brûlée\r\n".encode())
        (notes.parent / "c.bin").write_bytes(b"\xff")
        models = (MODELS / "bert", MODELS / "bert-reranker", self.greedy_model())
        sources = self.output(*models, notes.parent, QUERY, program="tfx-search").splitlines()[-2:]
        self.assertEqual({source[4:] for source in sources}, {f"{notes}/a.md:3", f"{notes.parent}/b.txt:1"})


if __name__ == "__main__":
    unittest.main()
