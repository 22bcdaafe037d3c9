"""A task with a target for each token: which words of a lower-cased line had a capital letter?"""

from experiments import extend


class Words(extend.Featurizer):
    # Only a word's first piece counts in the loss.
    layout = extend.Layout(
        (extend.Field("capital", "float32", per_token=True), extend.Field("counts", per_token=True)),
        loss_terms="counts",
    )

    def __init__(self, tokenizer, max_length):
        self.tokenizer, self.max_length = tokenizer, max_length

    def fingerprint(self):
        return self.tokenizer.fingerprint

    def featurize(self, examples, split):
        for row in examples:
            words, tokens, places = row.cells["text"].split(), list(self.tokenizer.start), []
            for pieces in self.tokenizer.encode_words([word.lower() for word in words]):
                places.append(len(tokens))
                tokens += pieces
            tokens += self.tokenizer.end
            if len(tokens) > self.max_length:
                yield extend.Skipped("lines that are too long", row.where)
                continue
            gold = {place: word[0].isupper() for place, word in zip(places, words, strict=True)}
            feature = {
                "tokens": tokens,
                "capital": [gold.get(place, 0) for place in range(len(tokens))],
                "counts": [place in gold for place in range(len(tokens))],
            }
            yield extend.Encoded([feature], {"places": places, "gold": list(gold.values())}, len(tokens))


class Marks(extend.Scorer):
    metrics = (extend.Metric.mean("whole_lines", lambda line: line["capitals"] == line["gold"]),)

    def decode(self, metadata, outputs):
        capitals = outputs[0]["logits"][metadata["places"]] > 0
        return {"capitals": capitals.tolist(), "gold": metadata["gold"]}


class Capitals(extend.EncoderTask):
    def fit(self, splits):
        def build(parameters):
            from capitals_model import Tagger

            return Tagger(parameters, self.build_encoder(parameters), self.settings.max_length)

        featurizer = Words(self.backbone.tokenizer, self.settings.max_length)
        return extend.FittedTask(featurizer, self.model_builder(build), Marks(), self.serving("a tagger"))
