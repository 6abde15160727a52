"""The Transformers Trainer on a small BERT, with the tokenizer in the collator. Nothing is downloaded."""

import os
import random
import tempfile
from dataclasses import dataclass

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import torch
import transformers

import batchloom as bl

FILLER, MOODS = ["the", "film", "was", "quite", "very"], [["dull", "poor"], ["fine", "great"]]
words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER, *MOODS[0], *MOODS[1]]
tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})

rng = random.Random(0)
reviews = [
    {"text": " ".join([*rng.choices(FILLER, k=rng.randint(1, 8)), rng.choice(MOODS[label])]), "label": label}
    for label in [0, 1] * 256
]


@dataclass
class Tokenise:
    tokenizer: transformers.PreTrainedTokenizerBase

    def __call__(self, samples):
        batch = self.tokenizer([sample["text"] for sample in samples], padding=True, return_tensors="np")
        return {**batch, "labels": bl.collate([sample["label"] for sample in samples])}


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return bl.DataLoader(
            reviews,
            self.args.train_batch_size,
            shuffle=True,
            collate_fn=Tokenise(tokenizer),
            seed=self.args.seed,
            shard="auto",
            to="torch",
        )


transformers.set_seed(0)
torch.set_num_threads(1)  # more would only slow so small a model
config = transformers.BertConfig(
    vocab_size=len(words), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=16,
        num_train_epochs=3,
        learning_rate=0.005,
        logging_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(transformers.BertForSequenceClassification(config), arguments)
    trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
assert losses[-1] < losses[0] / 2
