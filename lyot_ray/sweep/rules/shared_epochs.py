"""A run's side of sharing: it takes what its siblings trained, and leaves what they will need."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from lyot_ray.checkpoints.format import Checkpoint, DamagedCheckpointError, history_in
from lyot_ray.checkpoints.retention import RunCheckpoints, is_milestone, kept_epochs
from lyot_ray.checkpoints.shared import SharedCheckpoints
from lyot_ray.config.run_config import RunConfig
from lyot_ray.records import EpochRecord, best_epoch, best_of_all
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.identity import sibling_key
from lyot_ray.store.location import Location
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.rules.siblings import chosen_stage, ends_after, warmup_key, would_train
from lyot_ray.training.endings import own_ending
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState

UNREADABLE = (FileNotFoundError, DamagedCheckpointError)
"""The errors of reading a sibling's checkpoint, whose epochs we then train again.

A sibling that is training deletes its older checkpoints.
"""


@dataclass(frozen=True, eq=False)
class _Offer:
    file: Location
    history: list[EpochRecord]


@dataclass
class SharedEpochs:
    """A run checks each checkpoint against its own rule, so its result never rests on a leader."""

    config: RunConfig
    folder: SweepFolder
    row: RunRow
    sibling_ids: Sequence[str]
    followers: dict[str, RunConfig]

    def __post_init__(self) -> None:
        self.own = RunCheckpoints(self.folder, self.row.run_id)
        self.shared = SharedCheckpoints(self.folder, sibling_key(self.row))

    def inherit(self) -> None:
        """Copy the deepest checkpoint that this run would reach, with those it would have kept."""
        offers = self._offers_for(self.config, deeper_than=0)
        own = self.own.load_newest() if offers else None
        offers = [offer for offer in offers if not own or len(offer.history) > len(own.history)]
        while offers:
            at_epoch = {len(offer.history): offer for offer in offers}
            deepest = at_epoch[max(at_epoch)]
            if self._lacks_the_best(deepest.history, at_epoch):
                offers.remove(deepest)
                continue
            try:
                # The deepest goes last, so that a run that is killed here copies them again.
                usual = kept_epochs(at_epoch, deepest.history, self.config.forked_at)
                for epoch in sorted(at_epoch):
                    if epoch in usual or is_milestone(epoch, self.config.logging.keep_every):
                        self.own.adopt(Checkpoint.read(at_epoch[epoch].file), self.config, own)
                return
            except UNREADABLE:
                offers.remove(at_epoch[epoch])

    def _lacks_the_best(self, history: list[EpochRecord], offered: Collection[int]) -> bool:
        """A sibling that trained further may have deleted the weights that this run must test."""
        if self.config.tested != "best":
            return False
        saved = {*offered, *by_epoch(self.own.location)}
        return best_of_all(history, self.config.forked_at) not in saved

    def warm_up(self, trainer: Trainer) -> None:
        """The warm-up's result is a shared checkpoint too, at epoch 0. Every rank calls this."""
        state, ranks = trainer.state, trainer.ranks
        warmups = SharedCheckpoints(self.folder, warmup_key(self.row, self.config))
        found = None
        if ranks.is_first:
            with suppress(*UNREADABLE):
                found = Checkpoint.read(warmups.file([]))
        if found := ranks.broadcast(found):
            state.restore(replace(found, train_seconds=0.0))
        else:
            trainer.warm_up()
            if ranks.is_first:
                warmups.save(state.checkpoint())

    def started(self, state: RunState) -> None:
        """Release the followers that have parted already, or that can start further on."""
        self.followers = {
            run_id: config
            for run_id, config in self.followers.items()
            if would_train(config, state.history)
            and not self._offers_for(config, deeper_than=len(state.history))
        }
        self.release_those_that_part(state)

    def release_those_that_part(self, state: RunState) -> None:
        """Call this between epochs, once the run's own checkpoint is saved."""
        if not self.followers or own_ending(self.config, state.history):
            self.followers = {}  # they start from this run's last checkpoint
            return
        stage = chosen_stage(self.config, state.history)
        staying = {
            run_id: config
            for run_id, config in self.followers.items()
            if stage is not None
            and not ends_after(config, state.history)
            and chosen_stage(config, state.history) == stage
        }
        if state.history and len(staying) < len(self.followers):
            self._save_for_followers(state)
        self.followers = staying

    def _save_for_followers(self, state: RunState) -> None:
        """Share this checkpoint, and the best so far, which may be a follower's best too."""
        files, now = by_epoch(self.own.location), len(state.history)
        if (best := best_epoch([*files, now], state.history, self.config.forked_at)) != now:
            with suppress(*UNREADABLE):
                self.shared.save(Checkpoint.read(files[best]))
        self.shared.save(state.checkpoint())

    def _offers_for(self, config: RunConfig, deeper_than: int) -> list[_Offer]:
        deeper = (offer for offer in self._offers if len(offer.history) > deeper_than)
        return [offer for offer in deeper if would_train(config, offer.history)]

    @cached_property
    def _offers(self) -> list[_Offer]:
        """The siblings' own checkpoints, and the shared ones."""
        others = (run_id for run_id in self.sibling_ids if run_id != self.row.run_id)
        files = [f for run_id in others for f in by_epoch(self.folder.checkpoints(run_id)).values()]
        offers = []
        for file in [*files, *self.shared.location.children()]:
            with suppress(*UNREADABLE):
                offers.append(_Offer(file, history_in(file)))
        return offers
