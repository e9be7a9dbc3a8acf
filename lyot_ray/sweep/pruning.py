from ray.tune.schedulers import FIFOScheduler


class ProgressScheduler(FIFOScheduler):
    @classmethod
    def remembering(cls, *a):
        return cls()
