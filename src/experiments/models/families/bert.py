"""BERT, and the many models that share its layout, such as MiniLM."""

from experiments.core.errors import UserError
from experiments.core.json_values import JsonObject
from experiments.models.family import Family


class Bert(Family):
    model_type = "bert"
    class_prefix = "Bert"
    config_keys = {
        "vocab_size": "vocab_size",
        "hidden_size": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "positions": "max_position_embeddings",
        "activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "head_dropout": "classifier_dropout",
        "segments": "type_vocab_size",
        "epsilon": "layer_norm_eps",
    }
    embedding_names = {
        "words": "word_embeddings",
        "positions": "position_embeddings",
        "segments": "token_type_embeddings",
        "norm": "LayerNorm",
    }
    block_names = {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "attention_output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "intermediate": "intermediate.dense",
        "output": "output.dense",
        "output_norm": "output.LayerNorm",
    }
    classifier_names = {"pooler": "bert.pooler.dense", "head/classifier": "classifier"}

    def read_config(self, config: JsonObject, where: str) -> JsonObject:
        if (positions := config.get("position_embedding_type", "absolute")) != "absolute":
            raise UserError(f"{where}: position_embedding_type={positions} is not supported, only absolute.")
        return super().read_config(config, where)


FAMILY = Bert
