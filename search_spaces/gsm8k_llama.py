"""The arms of `gsm8k` with Llama-3.2-1B-Instruct. It wants a large GPU, and has never been run."""

from dataclasses import replace

from gsm8k import space as with_gpt2

# CODI's recipe for this model. PCCoT and SIM-CoT take it too, as they take its recipe for GPT-2.
CODI = {
    "optimizer.lr": 8e-4,
    "lr_schedule.epochs": 10,
    "max_epochs": 10,
    "curriculum.distillation": 20.0,
}
ON_CODI = ("codi", "codi-no-thoughts", "pccot", "sim-cot")

space = replace(
    with_gpt2,
    base={**with_gpt2.base, "model.pretrained": "meta-llama/Llama-3.2-1B-Instruct"},
    arms={arm: {**own, **CODI} if arm in ON_CODI else own for arm, own in with_gpt2.arms.items()},
)
