"""One batch's growing sequences, which is all that a method needs to run the model."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.transfer import to_device
from lyot_ray.model.backend import Backend, Chunk, rows_of
from lyot_ray.model.casting import full_precision
from lyot_ray.model.decoding import Generation, decode
from lyot_ray.model.draws import NORMAL, UNIFORM, Draws
from lyot_ray.model.head import for_real_tokens, surprises
from lyot_ray.model.passes import Passes
from lyot_ray.model.plain import Plain
from lyot_ray.model.some_rows import going_on_with
from lyot_ray.tasks.examples import Ints

if TYPE_CHECKING:
    from lyot_ray.model.latent import LatentModel


class _Thoughts(NamedTuple):
    position: int
    vectors: Tensor
    mask: Tensor | None


class _Waiting(NamedTuple):
    embeddings: Tensor
    known_mask: Tensor | None
    """Its mask, if that lies where `batch.on_host` does."""


class Rollout:
    """A batch's prompts, to which token ids are added as text, and vectors as thoughts.

    What is added waits until a state is asked for, so that neighbours run in one pass. Where the
    batch has placeholders, thoughts fill those, and the rest of its rows follows them.
    """

    def __init__(
        self, model: LatentModel, batch: Batch, backend: Backend, untracked_passes: int = 0
    ) -> None:
        """The first `untracked_passes` keep no graph."""
        self.model, self.batch, self._backend = model, batch, backend
        self._untracked_passes = untracked_passes
        self._may_be_edited = not model.method.has_known_step() or model.method.has_own_inference()
        self._outputs: list[Tensor] = []
        self._thoughts: list[_Thoughts] = []
        self._state: Tensor | None = None
        self._waiting: list[_Waiting] = []
        self._waits_with_gradients = torch.is_grad_enabled()
        self._ran_without_gradients = False
        self.length = 0
        """How many positions it has, from the prompt's last token on, masked ones too."""
        self.thought_count = 0
        """How many of those are thoughts."""
        self._real: Tensor | None = None
        """[row, position], or None while no position is masked."""
        self._may_have_gaps = False
        self._count_passes()

        suffix, (first, stop) = model.backbone.embeddings(batch.suffix), batch.placeholders
        self._upcoming: list[Tensor] = []
        """The embeddings of each placeholder that is left, and last those of all that follows."""
        if stop > first:
            sizes = first, *[1] * (stop - first), suffix.shape[1] - stop
            suffix, *self._upcoming = suffix.split(sizes, dim=1)
        self._may_have_filler = not self._upcoming
        self._queue(suffix)

    def __len__(self) -> int:
        return len(self.batch)

    # Growing.

    def add(self, inputs: Tensor | str, mask: Tensor | None = None) -> None:
        """Adds tokens, [row] or [row, n], or thoughts, [row, width] or [row, n, width].

        A row skips each token that is -1, and each position where `mask`, [row] or [row, n], is
        False. A symbol such as `"<|end-latent|>"` is added to every row.
        """
        is_symbol = isinstance(inputs, str)
        inputs, mask = self._checked(inputs, mask)
        if inputs.shape[1] == 0:
            return
        if inputs.is_floating_point():
            self._add_thoughts(self._apart(inputs), None if mask is None else self._apart(mask))
            return
        if mask is not None and mask.device != inputs.device:
            inputs, mask = self._sent(inputs), self._sent(mask)
        if not is_symbol:
            mask = inputs >= 0 if mask is None else (inputs >= 0) & mask
        self._append(self.model.embed(inputs), mask)

    def feed(self, inputs: Tensor | str, mask: Tensor | None = None) -> Tensor:
        """Adds as `add` does, and returns the new positions' final hidden states."""
        added, mask = self._checked(inputs, mask)
        if added.shape[1] == 0:
            return self.state[:, None][:, :0]
        self.add(added, mask)
        self._run()
        states = self._apart(self._final(self._outputs[-1])[:, -added.shape[1] :])
        return states if isinstance(inputs, Tensor) and inputs.ndim == added.ndim else states[:, 0]

    def to_thought(self, states: Tensor) -> Tensor:
        """What the setting `thought` makes of states, [row, width] or [row, n, width]."""
        if states.ndim == 2:
            return self.model.thought_of(states, self.batch, self.length - 1)
        each = enumerate(states.unbind(dim=1), self.length - 1)
        thoughts = [self.model.thought_of(state, self.batch, position) for position, state in each]
        return torch.stack(thoughts, dim=1) if thoughts else states

    def fork(self, copies: int = 1) -> Self:
        """A rollout that goes on by itself from here, and shares the work and gradients so far.

        Row i has its `copies` side by side in it, and in its `batch`, from row i times `copies`.
        """
        rows = None if copies == 1 else np.arange(len(self)).repeat(copies)
        fork = self._with_rows(rows, self.batch if rows is None else self.batch[rows])
        fork.draws = self.draws.fork(copies)
        fork._passes = self._passes and self._passes.fork(rows)
        return fork

    def shared_out(self, rows: Ints, batch: Batch) -> Self:
        """The rollout of a batch that repeats those of these rows, each with its own draws."""
        fork = self._with_rows(rows, batch)
        fork.draws = Draws(batch.row_seeds())
        fork._count_passes()  # as if the prompt still waited, as it would for a row by itself
        return fork

    def _with_rows(self, rows: Ints | None, batch: Batch) -> Self:
        self._run()
        fork = copy.copy(self)
        fork.batch = batch
        fork._backend, fork._waiting = self._backend.fork(rows), []
        fork._outputs = [rows_of(each, rows) for each in self._outputs]
        fork._upcoming = [rows_of(each, rows) for each in self._upcoming]
        fork._state, fork._real = _some_rows(self._state, rows), _some_rows(self._real, rows)
        fork._thoughts = [
            _Thoughts(position, rows_of(vectors, rows), _some_rows(mask, rows))
            for position, vectors, mask in self._thoughts
        ]
        return fork

    def detach(self) -> Self:
        """Stops gradients here: none flows back from `state`, or from any later position."""
        self._state = self.state.detach()
        self._backend, self._ran_without_gradients = self._backend.detached(), False
        return self

    def normal(self, *shape: int) -> Tensor:
        """[row, *shape] of standard normal noise. A row gets the same in any batch."""
        return self._as_tensor(self.draws.take(NORMAL, shape))

    def uniform(self, *shape: int) -> Tensor:
        """[row, *shape] of noise from 0 to 1. A row gets the same in any batch."""
        return self._as_tensor(self.draws.take(UNIFORM, shape))

    # Reading.

    @property
    def state(self) -> Tensor:
        """[row, width]: the final hidden state of each row's last real position."""
        self._mask_filler()
        self._run()
        assert self._state is not None
        return self._apart(self._state)

    @property
    def states(self) -> Tensor:
        """[row, position, width]: every final hidden state, from the prompt's last token on."""
        self._run()
        return self._final(torch.cat(self._outputs, dim=1))

    @property
    def layers(self) -> Tensor:
        """[layer, row, position, width]: the embeddings' output, and then each block's."""
        if not self._backend.every_layer:
            raise InputError("a rollout has `layers` only if it is started with layers=True")
        self._run()
        return torch.stack(torch.cat(self._outputs, dim=1).split(self.model.width, dim=2))

    @property
    def thoughts(self) -> Tensor:
        """[row, thought, width]: the vectors that were added, with zeros where a row had none."""
        none = self.batch.suffix.new_zeros(len(self), 0, self.model.width, dtype=self.model.dtype)
        vectors = torch.cat([none, *(each.vectors for each in self._thoughts)], dim=1)
        return vectors.masked_fill(~self.thought_mask[..., None], 0)

    @property
    def thought_mask(self) -> Tensor:
        """[row, thought]: which of `thoughts` each row had."""
        masks = [
            self._all_real(vectors.shape[1]) if mask is None else mask
            for _, vectors, mask in self._thoughts
        ]
        return torch.cat([self._all_real(0), *masks], dim=1)

    @property
    def thought_states(self) -> Tensor:
        """[row, thought, width]: the final hidden state of the position before each thought."""
        before = [
            position - 1 + offset
            for position, vectors, _ in self._thoughts
            for offset in range(vectors.shape[1])
        ]
        return _at(self.states, self._last_real()[:, self._sent(np.array(before, np.int64))])

    def states_before(self, tokens: Tensor, layers: bool = False) -> Tensor:
        """Adds [row, token] as text. Returns [row, token, width]: the state before each token.

        With `layers` it is [layer, row, token, width]. The states of a -1 mean nothing.
        """
        if tokens.ndim != 2 or len(tokens) != len(self) or tokens.is_floating_point():
            raise InputError(
                f"a text must be token ids as [{len(self)}, token], and not {tokens.dtype} "
                f"{list(tokens.shape)}"
            )
        self.finish_suffix()
        is_token, start = tokens >= 0, self.length
        in_order = tokens.gather(1, (~is_token).byte().argsort(dim=1, stable=True))
        self.add(in_order[:, : int(is_token.sum(dim=1).max())] if tokens.is_cpu else in_order)
        earlier = is_token.cumsum(dim=1) - is_token.long()
        positions = self._last_real().gather(1, self._sent(start - 1 + earlier))
        return _at(self.layers if layers else self.states, positions)

    def logits(self, states: Tensor | None = None) -> Tensor:
        """The logits of those states, or else of `state`."""
        return self.model.logits(self.state if states is None else states)

    def log_probs(self, tokens: Tensor) -> Tensor:
        """Adds [row, token] as text, and returns each token's log-probability, or 0 for a -1."""

        def log_probs(states: Tensor, tokens: Tensor) -> Tensor:
            with full_precision(states):  # as when they are drawn
                return -surprises(self.model.backbone, states, tokens)

        return for_real_tokens(log_probs, self.states_before(tokens), tokens)

    def generate(
        self, max_new_tokens: int | None = None, temperature: float | None = None
    ) -> Generation:
        """Writes each row's text to the end of its answer.

        With no temperature it is greedy, unless the model is being sampled, as by `lyot eval`.
        """
        return decode(
            self, max_new_tokens, self.batch.temperature if temperature is None else temperature
        )

    # For the model and the decoder.

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.batch.row_seeds())

    @property
    def passes(self) -> Tensor:
        """[row]: the passes so far, one after another. They are counted only while scoring."""
        return self._passes.counts if self._passes else torch.zeros_like(self.batch.padding)

    @property
    def placeholders_left(self) -> int:
        return max(len(self._upcoming) - 1, 0)

    def finish_suffix(self) -> None:
        """Adds what the batch has after its placeholders, if that is yet to be done."""
        if self.placeholders_left:
            raise InputError(
                f"{type(self.model.method).__name__}.think added {self.thought_count} of the "
                f"{self.batch.thoughts} thoughts that its stage has, and nothing else may come "
                "among them. To choose the number or to add tokens, subclass Method"
            )
        if self._upcoming:
            self._may_have_filler = True
            if (rest := self._upcoming.pop()).shape[1]:
                self._queue(rest)

    def write(self, tokens: Tensor, is_writing: Tensor | None) -> None:
        """Adds a token, [row], to the rows that are writing. The others never go on."""
        mask = None if is_writing is None else is_writing[:, None]
        if is_writing is not None and self._backend.skips_padding:
            self._run()
            self._backend = going_on_with(self._backend, is_writing.cpu().numpy())
        self._queue(self.model.embed(tokens[:, None]), mask)
        self._expect(mask)

    def has_room(self, positions: int) -> Tensor | None:
        """[row]: whether the model has so many more positions for it. None means that all do."""
        context, limit = self.batch.context.shape[1], self.model.shape.n_positions
        if context + self.length + positions <= limit or not self._backend.takes_positions:
            return None
        real = self.length if self._real is None else self._real.sum(dim=1)
        has_room: Tensor = context - self.batch.padding + real + positions <= limit
        return has_room

    def _checked(self, inputs: Tensor | str, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The inputs as [row, n] or [row, n, width], and the mask as [row, n]."""
        rows, width = len(self), self.model.width
        if isinstance(inputs, str):
            inputs = torch.full_like(self.batch.suffix[:, 0], self.model.token(inputs))
        if not isinstance(inputs, Tensor):
            raise InputError(f"a rollout takes a tensor, and not a {type(inputs).__name__}")
        given, one = list(inputs.shape), [width] if inputs.is_floating_point() else []
        if given == [rows, *one]:
            inputs = inputs.unsqueeze(1)
        elif len(given) < 2 or [given[0], *given[2:]] != [rows, *one]:
            raise InputError(
                f"a rollout takes token ids as [{rows}] or [{rows}, n], and thoughts as "
                f"[{rows}, {width}] or [{rows}, n, {width}], and not {inputs.dtype} {given}"
            )
        if mask is None:
            return inputs, None
        shapes = (rows,), (rows, inputs.shape[1])
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape not in shapes:
            raise InputError(f"a mask must be a tensor of booleans, [{rows}] or {[*shapes[1]]}")
        return inputs, mask.reshape(rows, -1).expand(shapes[1])

    def _add_thoughts(self, vectors: Tensor, mask: Tensor | None) -> None:
        vectors, count = self._patched(vectors), vectors.shape[1]
        if count <= self.placeholders_left and mask is None:
            position, inputs = self.length, vectors
            upcoming, self._upcoming = self._upcoming[:count], self._upcoming[count:]
            if self.thought_count + count > self.batch.fewest_thoughts:
                mask = self.batch.is_thought[:, position : position + count]
                inputs = torch.where(mask[..., None], vectors, _joined(upcoming))
            self._queue(inputs)
            self._expect(mask)
        else:
            given, mask = mask, None if mask is None else self._sent(mask)
            if mask is not None:  # what a row skips may be anything, even NaN
                vectors = vectors.masked_fill(~mask[..., None], 0)
            self._append(vectors, given)
            position = self.length - count
        self._thoughts.append(_Thoughts(position, vectors, mask))
        self.thought_count += count

    def _patched(self, vectors: Tensor) -> Tensor:
        for number, patch in self.batch.patch.items():
            if 0 <= (index := number - 1 - self.thought_count) < vectors.shape[1]:
                vectors = vectors.clone()
                vectors[:, index] = torch.where(patch.isnan(), vectors[:, index], patch)
        return vectors

    def _append(self, embeddings: Tensor, mask: Tensor | None) -> None:
        self.finish_suffix()
        self._mask_filler()
        self._queue(embeddings, mask)
        self._expect(mask)
        self._may_have_gaps = self._real is not None

    def _mask_filler(self) -> None:
        """Masks what follows each row's last label, so that each goes on from its own end."""
        if not self._may_have_filler:
            return
        self._may_have_filler = False
        if self.length > 1 and self.batch.ends.min() < self.length - 1:
            ends = self.batch.label_positions.amax(dim=1, keepdim=True)
            self._state = self.states.take_along_dim(ends[..., None], dim=1)[:, 0]
            self._real = torch.arange(self.length, device=ends.device) <= ends
            self._may_have_gaps = True

    def _queue(self, embeddings: Tensor, mask: Tensor | None = None) -> None:
        if torch.is_grad_enabled() != self._waits_with_gradients:
            self._run()
            self._waits_with_gradients = torch.is_grad_enabled()
        if mask is not None or self._real is not None:
            earlier = self._all_real(self.length) if self._real is None else self._real
            later = self._all_real(embeddings.shape[1]) if mask is None else self._sent(mask)
            self._real = torch.cat([earlier, later], dim=1)
        is_known = mask is not None and (mask.is_cpu or self.batch.is_static)
        self._waiting.append(_Waiting(embeddings, mask if is_known else None))
        self.length += embeddings.shape[1]

    def _count_passes(self) -> None:
        """Begins the count, with the prompt's pass to come. A training step has no use for it."""
        self._passes = None if self.model.training else Passes(torch.zeros_like(self.batch.padding))
        self._expect(None)

    def _expect(self, mask: Tensor | None) -> None:
        if self._passes:
            self._passes.expect(None if mask is None else self._sent(mask))

    def _run(self) -> None:
        """Runs all that waits, in one pass, with gradients if it was added with them."""
        if self._passes:
            self._passes.ran()
        if not self._waiting:
            return
        waiting, self._waiting = self._waiting, []
        if self._waits_with_gradients and self._ran_without_gradients:
            self._backend = self._backend.detached()
        self._ran_without_gradients = not self._waits_with_gradients
        is_tracked = self._waits_with_gradients and len(self._outputs) >= self._untracked_passes
        with torch.set_grad_enabled(is_tracked):
            self._outputs.append(self._backend(self._chunk(waiting)))
            self._state = self._last_real_state(self._final(self._outputs[-1]))

    def _chunk(self, waiting: list[_Waiting]) -> Chunk:
        embeddings = _joined([each.embeddings for each in waiting])
        batch, context = self.batch, self.batch.context.shape[1]
        positions = torch.arange(context + self.length, device=embeddings.device)[None]
        visible = None
        if batch.is_padded or self._real is not None:
            positions = positions - batch.padding[:, None]
            visible = positions >= 0
        if visible is not None and self._real is not None:
            visible = torch.cat([visible[:, :context], self._real], dim=1)
            positions = visible.cumsum(dim=1) - 1
        if self.length > batch.suffix.shape[1] and not batch.is_static:
            self._check_positions()
        wanted = self._wanted(waiting) if self._backend.skips_padding else None
        return Chunk(embeddings, positions, visible, wanted)

    def _wanted(self, waiting: list[_Waiting]) -> Tensor:
        """[row, new position]: all but those that are known to be masked, with no wait."""
        labelled = self.batch.on_host.label_positions
        masks = [
            labelled.new_ones(embeddings.shape[:2], dtype=torch.bool) if mask is None else mask
            for embeddings, mask in waiting
        ]
        wanted = torch.cat(masks, dim=1)
        position = torch.arange(self.length - wanted.shape[1], self.length, device=wanted.device)
        is_added = position >= self.batch.suffix.shape[1]
        wanted &= is_added | (position <= labelled.amax(dim=1, keepdim=True))
        # Only a training step can't afford to wait for a mask that lies on a GPU.
        if self._real is not None and torch.is_inference_mode_enabled():
            wanted &= self._real[:, -len(position) :].cpu()
        return wanted

    def _check_positions(self) -> None:
        name, backbone = type(self.model.method).__name__, self.model.backbone
        if (has_room := self.has_room(0)) is not None and not has_room.all():
            limit = backbone.shape.n_positions
            raise InputError(f"{name} makes a row longer than model.n_positions={limit}")
        if self._real is None or not self._may_have_gaps or type(self._backend) is not Plain:
            return
        if backbone.shape.is_stock_gpt2 or backbone.agrees_with(Plain, with_gaps=True):
            return
        if (self._real[:, 1:] & ~self._real[:, :-1]).any():
            raise InputError(
                f"{name} goes on after a masked position, which {backbone.shape.architecture} "
                "can't skip in transformers' own forward, as it counts by places in the batch"
            )

    def _last_real_state(self, states: Tensor) -> Tensor:
        if self._real is None:  # a view of one position has the cheaper gradient
            return states.squeeze(1) if states.shape[1] == 1 else states[:, -1]
        earlier = states[:, 0] if self._state is None else self._state
        is_real = self._real[:, -states.shape[1] :]
        last = is_real.cumsum(dim=1).argmax(dim=1)  # the first position that has the whole count
        own = states.take_along_dim(last[:, None, None], dim=1)[:, 0]
        return torch.where(is_real.any(dim=1, keepdim=True), own, earlier)

    def _apart(self, tensor: Tensor) -> Tensor:
        """A copy, where a user's code might change the tensor in place."""
        return tensor.clone() if self._may_be_edited else tensor

    def _last_real(self) -> Tensor:
        """[row, position]: the last real position up to each."""
        index = torch.arange(self.length, device=self.batch.suffix.device).expand(len(self), -1)
        return index if self._real is None else (index * self._real).cummax(dim=1).values

    def _as_tensor(self, values: np.ndarray) -> Tensor:
        return self._sent(torch.from_numpy(values).to(self.model.dtype))

    def _sent(self, values: Tensor | np.ndarray) -> Tensor:
        on_device: Tensor = to_device(values, self.batch.suffix.device)
        return on_device

    def _final(self, outputs: Tensor) -> Tensor:
        return outputs[..., -self.model.width :] if self._backend.every_layer else outputs

    def _all_real(self, positions: int) -> Tensor:
        return self.batch.is_thought.new_ones(len(self), positions)


def _at(states: Tensor, positions: Tensor) -> Tensor:
    """The states, [..., row, position, width], at the given [row, n] positions."""
    return states.gather(-2, positions[..., None].expand(*states.shape[:-2], -1, states.shape[-1]))


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _some_rows(tensor: Tensor | None, rows: Ints | None) -> Tensor | None:
    return None if tensor is None else rows_of(tensor, rows)
