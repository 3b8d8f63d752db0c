"""The baseline: stock transformers with dynamic padding and fused AdamW, in a lean loop.

Only reading the files and scoring an answer are fsqa's.
"""

import copy
import math

import torch
from transformers import (
    AutoModelForQuestionAnswering,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

from benchmarks.measure import timed, trials_per_minute
from fsqa.data.questions import read_questions
from fsqa.models.qa.scores import score_answer
from fsqa.params.types import DISTILBERT_READER

MODEL = DISTILBERT_READER
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
BATCH, LONGEST_ANSWER = 16, 30
# It would make a plan for each new length of batch, which is a fault of neither side.
torch.backends.cuda.enable_cudnn_sdp(False)


def autocast():
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda")


def load(name=MODEL):
    return AutoModelForQuestionAnswering.from_pretrained(name).to(DEVICE)


class Questions:
    def __init__(self, examples, tokenizer=None):
        self.examples, self.tokenizer = examples, tokenizer or AutoTokenizer.from_pretrained(MODEL)
        self.encoded = self.tokenizer(
            [example.question for example in examples],
            [example.context for example in examples],
            truncation="only_second",
            max_length=384,
            stride=128,
            return_overflowing_tokens=True,
        )
        self.owners = self.encoded["overflow_to_sample_mapping"]

    def batch(self, indices):
        ids = [self.encoded["input_ids"][index] for index in indices]
        return self.tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(DEVICE)

    def label(self, index):
        start, end = self.examples[self.owners[index]].spans[0]
        tokens = [self.encoded.char_to_token(index, at, 1) for at in (start, end - 1)]
        return (0, 0) if None in tokens else tokens

    @torch.no_grad()
    def answers(self, model):
        model.eval()
        best = {}
        # Sorted by length, as anyone who has timed an evaluation does.
        order = sorted(range(len(self.owners)), key=lambda at: len(self.encoded["input_ids"][at]))
        for indices in torch.tensor(order).split(BATCH):
            with autocast():
                outputs = model(**self.batch(indices.tolist()))
            logits = outputs.start_logits.float().cpu(), outputs.end_logits.float().cpu()
            for index, start, end in zip(indices.tolist(), *logits, strict=True):
                window, owner = self.encoded.encodings[index], self.owners[index]
                inside = [at for at, part in enumerate(window.sequence_ids) if part == 1]
                sums = start[inside, None] + end[None, inside]
                allowed = torch.ones_like(sums, dtype=torch.bool).triu().tril(LONGEST_ANSWER - 1)
                score, at = sums.masked_fill(~allowed, -torch.inf).flatten().max(0)
                first, last = (window.offsets[inside[n]] for n in divmod(int(at), len(inside)))
                found = float(score), self.examples[owner].context[first[0] : last[1]]
                best[owner] = max(found, best.get(owner, found))
        return [best[at][1] for at in range(len(self.examples))]

    def f1(self, model):
        pairs = zip(self.answers(model), self.examples, strict=True)
        return sum(score_answer(text, e.answers)[0] for text, e in pairs) / len(self.examples)


def epochs_of(model, train, lr, epochs):
    """Trains an epoch for each mean loss that is taken from it."""
    labels = torch.tensor([train.label(index) for index in range(len(train.owners))], device=DEVICE)
    steps = epochs * math.ceil(len(labels) / BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(epochs):
        model.train()
        losses = []
        for indices in torch.randperm(len(labels)).split(BATCH):
            starts, ends = labels[indices].T
            with autocast():
                inputs = train.batch(indices.tolist())
                loss = model(**inputs, start_positions=starts, end_positions=ends).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        yield float(torch.stack(losses).mean())


def epoch(path, count):
    torch.manual_seed(0)
    losses, train = [], Questions(read_questions(path).examples[:count])
    epochs = epochs_of(load(), train, 3e-5, 2)
    seconds = [timed(lambda: losses.append(next(epochs))) for _ in range(2)]
    return {"seconds": seconds[1], "losses": losses}


def predict(path, count):
    examples, models = read_questions(path).examples[:count], [load() for _ in range(3)]
    parts = [Questions(examples[at::3]) for at in range(3)]
    seconds = timed(lambda: [part.answers(m) for part, m in zip(parts, models, strict=True)])
    return {"seconds": seconds, "weights": sum(p.nbytes for m in models for p in m.parameters())}


def study(train_path, dev_path, trials, epochs, rates, frozen, prunes=True):
    """With `frozen`, it trains only the top two layers and the head, as fsqa does."""
    import mlflow
    import optuna

    train, dev = (Questions(read_questions(path).examples) for path in (train_path, dev_path))
    base, done, best = load(), [], {"f1": -1}
    if frozen:
        for module in (base.base_model.embeddings, *base.base_model.transformer.layer[:-2]):
            module.requires_grad_(False)

    def objective(trial):
        torch.manual_seed(0)
        model, scores = copy.deepcopy(base), []
        with mlflow.start_run(nested=True):
            mlflow.log_param("lr", lr := trial.suggest_float("lr", *rates, log=True))
            for step, loss in enumerate(epochs_of(model, train, lr, epochs), 1):
                scores.append(f1 := dev.f1(model))
                done.append(step)
                mlflow.log_metrics({"loss": loss, "f1": f1}, step)
                if f1 > best["f1"]:
                    best.update(f1=f1, model=copy.deepcopy(model))
                trial.report(f1, step)
                if prunes and trial.should_prune():
                    raise optuna.TrialPruned
        return max(scores)

    with mlflow.start_run():
        sampler = optuna.samplers.TPESampler(seed=0)
        search = optuna.create_study(
            storage="sqlite:///optuna.db", sampler=sampler, direction="maximize"
        )
        search.optimize(objective, trials)
        best["model"].save_pretrained("best")
        mlflow.log_artifacts("best")
    return {"f1": best["f1"], "epochs": len(done), "rate": trials_per_minute(search)}
