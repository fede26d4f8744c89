"""transformers' heads on an encoder that budgetlm trained (MIT licence)."""

import copy
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedModel, modeling_outputs
from transformers.loss import loss_utils
from transformers.utils import can_return_tuple

from .configuration_budgetlm import BudgetLMConfig
from .hooks_budgetlm import attention_weights, inputs_of, reading, recomputing
from .layers_budgetlm import ASSEMBLE, KINDS, Block  # type: ignore[import-not-found]

NAMED = {"return_dict": True}


def _revived(value: Any, slot: str = "") -> Any:
    if isinstance(value, list):
        return [_revived(item, slot) for item in value]
    if not isinstance(value, dict):
        return value
    kind = KINDS[slot][value["kind"]] if "kind" in value else SimpleNamespace
    return kind(**{name: _revived(inner, name) for name, inner in value.items()})


def spec_of(config: BudgetLMConfig) -> Any:
    """Make the spec from which `ASSEMBLE` builds the model."""
    changes = {"vocab_size": config.vocab_size, "dropout": config.hidden_dropout_prob}
    return _revived((config.encoder_spec or {}) | changes)


def inner(found: Any) -> dict[str, Any]:
    """Return what every head passes on from the encoder's output."""
    return {"hidden_states": found.hidden_states, "attentions": found.attentions}


class BudgetLMPreTrainedModel(PreTrainedModel):
    config_class = BudgetLMConfig
    base_model_prefix = "model"
    # Each class takes only the weights that it needs from those that pretraining had.
    _keys_to_ignore_on_load_unexpected = [r"^(?!(model|encoder|classifier)\.)"]  # noqa: RUF012
    # Losses are means over one batch. Without this, Trainer would not average accumulated ones.
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    _supports_sdpa = True  # the layers choose between torch's kernel and plain products themselves

    def get_input_embeddings(self) -> nn.Module:
        return self.base_model.encoder.embedding.tokens

    def set_input_embeddings(self, table: nn.Module) -> None:
        embedding = self.base_model.encoder.embedding
        embedding.tokens = table
        if embedding.alignment is not None:
            embedding.alignment.resize(len(table.get_parameter("weight")))


class BudgetLMModel(BudgetLMPreTrainedModel):
    def __init__(self, config: BudgetLMConfig) -> None:
        super().__init__(config)
        self.encoder = ASSEMBLE(spec_of(config)).encoder
        self.gradient_checkpointing = False
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        if options.get("position_ids") is not None:
            raise ValueError("This model does not support position_ids.")
        wants_layers, wants_weights = (
            getattr(self.config, name) if options.get(name) is None else options[name]
            for name in ("output_hidden_states", "output_attentions")
        )
        blocks = [module for module in self.encoder.modules() if isinstance(module, Block)]
        saves_memory = self.gradient_checkpointing and self.training and not wants_weights
        with (
            reading(self.encoder.embedding, input_ids, inputs_embeds) as ids,
            inputs_of(blocks if wants_layers else []) as layers,
            attention_weights(self.encoder if wants_weights else None) as weights,
            recomputing(blocks if saves_memory else []),
        ):
            if token_type_ids is None and self.encoder.embedding.alignment is not None:
                token_type_ids = _token_types(ids, self.config)
            states = self.encoder(ids, attention_mask, token_type_ids)
        return modeling_outputs.BaseModelOutput(
            last_hidden_state=states,
            hidden_states=(*layers, states) if wants_layers else None,
            attentions=tuple(weights) if wants_weights else None,
        )


class _WithHead(BudgetLMPreTrainedModel):
    def __init__(self, config: BudgetLMConfig) -> None:
        super().__init__(config)
        self.model = BudgetLMModel(config)
        # The pretrained model hands its parts to this one, so that their weights keep their names.
        self.shell = shell = ASSEMBLE(spec_of(config))
        shell.encoder = None
        buffers = dict(shell.named_buffers(recurse=False))
        parts = dict(shell.named_children()) | dict(shell.named_parameters(recurse=False))
        self.part_names = [*parts, *buffers]
        for name, part in parts.items():
            setattr(self, name, part)
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        for name in self.part_names:
            setattr(shell, name, None)
        self.post_init()

    def token_logits(self, hidden: Tensor, *inputs: Tensor | None) -> Tensor:
        """Apply the head to the encoder's states, or to whatever it read in pretraining."""
        if not self.shell.head_reads_encoder:
            whole = copy.deepcopy(self.shell)
            whole.encoder = self.model.encoder
            for name in self.part_names:
                setattr(whole, name, getattr(self, name))
            hidden, _ = whole.states(*inputs)
        return self.head(hidden, self.model.encoder.embedding.table)

    def set_input_embeddings(self, table: nn.Module) -> None:
        """Also resize the head's parameters. The entries of new tokens start at the mean."""
        super().set_input_embeddings(table)
        size = len(table.get_parameter("weight"))
        for name, old in list(self.head.named_parameters(recurse=False)):
            new = old.detach().mean(0).expand(size, *old.shape[1:]).clone()
            new[: len(old)] = old.detach()[:size]
            setattr(self.head, name, nn.Parameter(new))


class BudgetLMForMaskedLM(_WithHead):
    """Fills masks as the model did in pretraining."""

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        with reading(self.model.encoder.embedding, input_ids, inputs_embeds) as ids:
            found = self.model(ids, attention_mask, token_type_ids, **options | NAMED)
            logits = self.token_logits(found[0], ids, attention_mask, token_type_ids)
        return modeling_outputs.MaskedLMOutput(_loss(logits, labels), logits, **inner(found))


class BudgetLMForCausalLM(_WithHead, GenerationMixin):
    """Predicts the next token. Without a cache, generating reads the whole text for each one."""

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any
    ) -> dict[str, Any]:
        return {"input_ids": input_ids, "attention_mask": attention_mask}

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        with reading(self.model.encoder.embedding, input_ids, inputs_embeds) as ids:
            found = self.model(ids, attention_mask, token_type_ids, **options | NAMED)
            logits = self.token_logits(found[0], ids, attention_mask, token_type_ids)
        loss = None if labels is None else _loss(logits[:, :-1], labels[:, 1:])
        return modeling_outputs.CausalLMOutput(loss, logits, **inner(found))


class _WithClassifier(BudgetLMPreTrainedModel):
    def __init__(self, config: BudgetLMConfig) -> None:
        super().__init__(config)
        self.model = BudgetLMModel(config)
        self.classifier = self.new_classifier(config)
        self.post_init()

    def new_classifier(self, config: BudgetLMConfig) -> nn.Module:
        return nn.Linear(config.hidden_size, config.num_labels)

    def pooled(self, states: Tensor, attention_mask: Tensor | None) -> Tensor:
        """By default take the tokens' mean: pretraining gives the first no special role."""
        kept = torch.ones_like(states[..., 0]) if attention_mask is None else attention_mask
        kept = kept[:, :, None].to(states.dtype)
        if self.config.classifier_pooling == "first":
            return states[:, 0]
        if self.config.classifier_pooling == "last":
            kept = kept * (kept.cumsum(1) == kept.sum(1, keepdim=True))
        return (states * kept).sum(1) / kept.sum(1).clamp(min=1)


class BudgetLMForSequenceClassification(_WithClassifier):
    def new_classifier(self, config: BudgetLMConfig) -> nn.Module:
        if not (width := config.classifier_width):
            return super().new_classifier(config)
        dense, out = nn.Linear(config.hidden_size, width), nn.Linear(width, config.num_labels)
        return nn.Sequential(dense, nn.Tanh(), out)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        found = self.model(
            input_ids, attention_mask, token_type_ids, inputs_embeds, **options | NAMED
        )
        logits = self.classifier(self.pooled(found.last_hidden_state, attention_mask))
        loss = None
        if labels is not None:
            loss = loss_utils.ForSequenceClassificationLoss(labels, logits, self.config)
        return modeling_outputs.SequenceClassifierOutput(loss, logits, **inner(found))


class BudgetLMForMultipleChoice(_WithClassifier):
    """Takes inputs of (batch, choices, length)."""

    def new_classifier(self, config: BudgetLMConfig) -> nn.Module:
        return nn.Linear(config.hidden_size, 1)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        given = input_ids, attention_mask, token_type_ids, inputs_embeds
        flat = [None if each is None else each.flatten(0, 1) for each in given]
        found = self.model(*flat, **options | NAMED)
        choices = next(each.shape[1] for each in given if each is not None)
        logits = self.classifier(self.pooled(found.last_hidden_state, flat[1])).view(-1, choices)
        loss = None if labels is None else F.cross_entropy(logits.float(), labels)
        return modeling_outputs.MultipleChoiceModelOutput(loss, logits, **inner(found))


class BudgetLMForTokenClassification(_WithClassifier):
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        found = self.model(
            input_ids, attention_mask, token_type_ids, inputs_embeds, **options | NAMED
        )
        logits = self.classifier(found.last_hidden_state)
        loss = _loss(logits, labels)
        return modeling_outputs.TokenClassifierOutput(loss, logits, **inner(found))


class BudgetLMForQuestionAnswering(_WithClassifier):
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        found = self.model(
            input_ids, attention_mask, token_type_ids, inputs_embeds, **options | NAMED
        )
        start, end = self.classifier(found.last_hidden_state).movedim(-1, 0).contiguous()
        loss = loss_utils.ForQuestionAnsweringLoss(start, end, start_positions, end_positions)
        return modeling_outputs.QuestionAnsweringModelOutput(loss, start, end, **inner(found))


def _token_types(ids: Tensor, config: BudgetLMConfig) -> Tensor:
    """Mark the second text of `[CLS] first [SEP] second [SEP]`, for code that passes no types."""
    ends = (ids == config.sep_token_id).long()
    is_pair = (ids[:, :1] == config.cls_token_id) & (ends.sum(1, keepdim=True) == 2)
    return (is_pair & (ends.cumsum(1) - ends == 1)).long()


def _loss(logits: Tensor, labels: Tensor | None) -> Tensor | None:
    if labels is None:
        return None
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
