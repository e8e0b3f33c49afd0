"""From a pretrained text model to a report on its uncertainty.

The task is to tell which package of Python's standard library a docstring is from. Docstrings of
other modules are the unknown inputs. It needs `transformers`, and downloads all-MiniLM-L6-v2.
"""

import ast
import random
import sysconfig
from pathlib import Path

import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

from credibly import deep

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
KNOWN = ["asyncio", "email", "http", "importlib", "logging", "unittest", "urllib", "xml"]
UNKNOWN = "_pydecimal.py"


def first_lines(pattern):
    library = Path(sysconfig.get_path("stdlib"))
    files = (f for f in library.glob(pattern) if "test" not in f.relative_to(library).parts)
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    texts = (ast.get_docstring(n) for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef))
    return sorted({text.partition("\n")[0] for text in texts if text})


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(ENCODER)
        self.head = nn.Sequential(nn.Linear(384, 128), nn.ReLU(), nn.Linear(128, len(KNOWN)))

    def embed(self, input_ids, attention_mask):
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        return nn.functional.normalize((tokens * attention_mask[..., None]).sum(1))

    def forward(self, input_ids, attention_mask):
        return self.head(self.embed(input_ids, attention_mask))


def prepared():
    """A classifier trained in the ordinary way, and its batches of tokenised text."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)

    def batches(rows):
        parts = [zip(*rows[at : at + 64], strict=True) for at in range(0, len(rows), 64)]
        return [
            {**tokenizer(texts, padding=True, return_tensors="pt"), "labels": torch.tensor(labels)}
            for texts, labels in parts
        ]

    rows = [
        (text, label) for label, name in enumerate(KNOWN) for text in first_lines(f"{name}/**/*.py")
    ]
    random.Random(0).shuffle(rows)
    train, validation = batches(rows[:700]), batches(rows[700:])

    torch.manual_seed(0)
    model = Classifier().eval()
    with torch.no_grad():
        x = torch.cat([model.embed(b["input_ids"], b["attention_mask"]) for b in train])
    y = torch.cat([batch["labels"] for batch in train])
    optimizer = torch.optim.Adam(model.head.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.head(x), y).backward()
        optimizer.step()
    return model, train, validation, batches([(text, 0) for text in first_lines(UNKNOWN)])


if __name__ == "__main__":
    model, train, validation, unknown = prepared()
    post = deep.fit(model, train, "categorical", validation=validation)
    print(post)
    post.report("report.html", ood=unknown)
    print("\nThe page is in report.html.")
