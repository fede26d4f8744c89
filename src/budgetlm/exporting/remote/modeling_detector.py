"""The detector of an encoder that budgetlm trained by replaced-token detection (MIT licence)."""

from typing import Any

from torch import Tensor
from transformers import modeling_outputs
from transformers.utils import can_return_tuple

# Some versions of transformers copy only the files that this one imports directly.
from .configuration_budgetlm import BudgetLMConfig
from .hooks_budgetlm import reading
from .layers_budgetlm import ASSEMBLE  # type: ignore[import-not-found]
from .modeling_budgetlm import NAMED, BudgetLMModel, BudgetLMPreTrainedModel, inner, spec_of


class BudgetLMForPreTraining(BudgetLMPreTrainedModel):
    """Gives each token the logit that it is not the original."""

    def __init__(self, config: BudgetLMConfig) -> None:
        super().__init__(config)
        self.model = BudgetLMModel(config)
        self.detector = ASSEMBLE(spec_of(config)).detector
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
        with reading(self.model.encoder.embedding, input_ids, inputs_embeds) as ids:
            found = self.model(ids, attention_mask, token_type_ids, **options | NAMED)
        logits = self.detector(found.last_hidden_state).squeeze(-1)
        return modeling_outputs.TokenClassifierOutput(None, logits, **inner(found))
