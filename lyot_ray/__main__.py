"""`python -m lyot_ray`, the same as `lyot`."""

from lyot_ray.cli.app import main

if __name__ == "__main__":
    main()
