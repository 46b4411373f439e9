"""Labels for the training contexts, which adversaries and private models go by."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Method, UsageError, dense, option

MOST_DOMAINS = 4096


class KnowsDomains(Method):
    """A domain is one value of one factor of the training contexts. `classifier` guesses it from the latent."""

    needs = {"context_choice"}
    factor: str | None = option(None, "The factor that tells domains apart; by default the first with few values")
    width: int = option(128, "Hidden width of its models", ge=1)

    def build(self, agent: Agent) -> None:
        super().build(agent)
        listed = {
            name: torch.cat([values.at(torch.arange(values.size)) for values in parts]).unique()  # type: ignore[arg-type]
            for name, parts in sorted(self.setup.train.factors.items(), key=lambda item: item[0] == "seed")
            if all((values.size or torch.inf) <= MOST_DOMAINS for values in parts)
        }
        able = [name for name, values in listed.items() if len(values) > 1]
        if not able or self.factor not in (None, *able):
            fix = f"set {self.name}.factor to {' or '.join(able)}" if able else "list some values of one in training"
            raise UsageError(f"{self.name} needs a factor with 2 to {MOST_DOMAINS:,} values as its domains: {fix}.")
        self._factor = self.factor or able[0]
        self.values = listed[self._factor]
        self.classifier = self.mlp(agent.policy.latent_size, len(self.values))

    def mlp(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(dense(inputs, self.width), nn.ReLU(), dense(self.width, outputs, gain=0.1))

    def domains(self, batch: TensorDict) -> Tensor:
        if ("context", self._factor) not in batch:
            raise UsageError(f"{self.name} needs each step's {self._factor}: record it as context/{self._factor}.")
        return (batch["context", self._factor][:, None] - self.values).abs().argmin(1)

    def classification_error(self, latent: Tensor, domains: Tensor) -> Tensor:
        logits = self.classifier(latent)
        self.log("accuracy", logits.argmax(-1) == domains)
        return -logits.log_softmax(-1).gather(1, domains[:, None])[:, 0]
