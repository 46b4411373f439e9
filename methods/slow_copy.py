"""Methods that learn against a moving average of some weights."""

from tensordict import TensorDict

from zsgzoo import Method, Target, Update, option


class SlowCopy(Method):
    """`build` makes `self.target`, which then follows before each gradient step that this method learns in."""

    rate: float = option(0.05, "How far the moving average follows on each gradient step", gt=0, le=1)
    target: Target

    def minibatch(self, batch: TensorDict, update: Update) -> TensorDict:
        if self.learns_in(update):
            self.target.follow(self.rate)
        return batch
