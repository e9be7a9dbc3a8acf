"""The copying warm-up, which grows the lookup circuit that graphs alone give too little signal."""

from collections.abc import Callable

import torch
from torch.nn import functional

from lyot_ray.config.run_config import RunConfig
from lyot_ray.methods.copying import copying_rows
from lyot_ray.model.backbone import Backbone
from lyot_ray.records import Score
from lyot_ray.training.data import Stream
from lyot_ray.training.optimizers import Optimizers
from lyot_ray.training.ranks import Ranks


def copying_warmup(
    backbone: Backbone, config: RunConfig, ranks: Ranks, on_step: Callable[[str], None]
) -> dict[str, Score]:
    """Train until a batch is copied well enough. The result is the same for all arms of a seed."""
    settings, ids = config.warmup, config.id_pool
    assert settings is not None
    rng, optimizer = Stream.WARMUP.rng(config.seed), Optimizers(backbone, settings.optimizer)
    torch.manual_seed(int(rng.integers(1 << 62)))
    shape, steps, accuracy = (settings.batch_size, settings.length), 0, 0.0
    while accuracy < settings.accuracy and steps < settings.max_steps:
        rows = copying_rows(shape, ids, config.layout.vocabulary, rng)
        tokens, counts = (torch.from_numpy(array).to(backbone.device) for array in rows)
        seen_before = counts.any(dim=-1)
        logits = backbone.causal_lm(tokens, use_cache=False).logits[seen_before]
        shares = functional.normalize(counts[seen_before], p=1, dim=-1)
        functional.cross_entropy(logits, shares).backward()
        optimizer.apply()
        overlap = torch.minimum(logits.detach().softmax(dim=-1), shares).sum(dim=-1)
        # Ranks may round differently, and all must leave the loop at the same step.
        steps, accuracy = steps + 1, ranks.broadcast(float(overlap.mean()))
        on_step(f"warm-up: step {steps}, copying {accuracy:.2f}/{settings.accuracy:.2f}")
    return {"warmup/steps": Score(steps), "warmup/acc": Score(accuracy, ceiling=1.0)}
