"""`python -m lyot_ray.tune`, the same as `lyot tune`."""

import sys

from lyot_ray.cli.app import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
