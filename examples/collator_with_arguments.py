"""A collate_fn that is an object holding a tokenizer, on worker processes."""

import batchloom as bl

samples = [{"text": "a fine film", "label": 1}, {"text": "dull", "label": 0}, {"text": "a dull film", "label": 0}]


class Tokenizer:
    def __init__(self, texts):
        self.numbers = {word: number for number, word in enumerate(sorted(set(" ".join(texts).split())), 1)}

    def __call__(self, text):
        return [self.numbers[word] for word in text.split()]


class Collator:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def __call__(self, samples):
        ids = bl.pad_sequence([self.tokenizer(sample["text"]) for sample in samples], batch_first=True)
        return {"ids": ids, "label": bl.collate(sample["label"] for sample in samples)}


tokenizer = Tokenizer(sample["text"] for sample in samples)
try:
    list(bl.Dataset.from_sequence(samples).map(tokenizer, field="text").batch(2))
except ValueError as error:
    print(error)  # names the field, both shapes, and padded_batch()

with bl.DataLoader(samples, batch_size=2, collate_fn=Collator(tokenizer), num_workers=2) as loader:
    assert [batch["ids"].tolist() for batch in loader] == [[[1, 4, 3], [2, 0, 0]], [[1, 2, 3]]]
