"""The examples of docs/pytorch.md run. A small BERT with random weights plays the published one."""

import numpy as np
import torch
import transformers

from doc_examples import run_examples


def test_examples_run(tmp_path, monkeypatch):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n")
    tokenizer = transformers.BertTokenizer(str(tmp_path / "vocab.txt"))
    sizes = {"hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 8}
    bert = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda _: tokenizer)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", lambda _: bert)
    monkeypatch.chdir(tmp_path)

    variables = {}
    run_examples("pytorch", variables)

    with torch.no_grad():
        expected = bert(**variables["batch"]).last_hidden_state
        for compiled in (variables["encode"], variables["fast"]):
            result = compiled(**variables["batch"]).last_hidden_state
            np.testing.assert_allclose(result, expected, atol=1e-4)
