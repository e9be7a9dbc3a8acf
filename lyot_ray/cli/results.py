def compare():
    pass


def query():
    pass


def show_comparison(folders, form):
    from lyot_ray.store.reading import read_runs

    for r in read_runs(folders[0]):
        print(r.arm, r.seed, r.status, r.reason, r.steps, r.test_acc, r.train_seconds)
